"""The default scorers: kernel ridge over n-grams and embeddings, then a reranker."""

from shortlist.scorers.hybrid.scorer import HybridScorer, LexicalScorer

__all__ = ["HybridScorer", "LexicalScorer"]
