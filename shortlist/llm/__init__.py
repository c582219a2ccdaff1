"""Backends, retries, limits and the journal of replies."""
