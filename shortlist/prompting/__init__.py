"""Prompts from Jinja templates, and labels from replies."""
