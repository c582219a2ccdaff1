"""Probabilities to sets, p-values and risk thresholds. Arrays only."""
