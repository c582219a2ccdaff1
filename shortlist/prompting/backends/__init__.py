"""The LLMs."""
