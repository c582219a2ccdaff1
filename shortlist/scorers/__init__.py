"""Texts to calibrated class probabilities."""
