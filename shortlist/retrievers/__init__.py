"""Which classes and which shots go into a prompt."""
