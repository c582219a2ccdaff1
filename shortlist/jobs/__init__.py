"""Batch jobs over files."""
