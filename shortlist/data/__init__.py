"""Rows, texts, labels, classes, duplicates and roles."""
