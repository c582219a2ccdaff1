"""Which rows to ask about, learning from unlabelled texts, and the audit."""
