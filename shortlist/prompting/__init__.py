"""Render, ask, parse and decide."""
