"""Which training rows can be shots, and a cheap TF-IDF cosine to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from shortlist.scorers.base import Stored, TrainingSet, stored
from shortlist.scorers.words import words

MAX_POOL_ROWS = 20_000
_CHUNK_ROWS = 500
_HASHES = 2**18


def choose_pool(labels: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Every row or, past the cap, a row of each class, then a second of each, and so on."""
    n_rows = len(labels[0])
    if n_rows <= MAX_POOL_ROWS:
        return np.arange(n_rows)
    order = np.random.default_rng(seed).permutation(n_rows)
    turn = np.full(n_rows, n_rows)
    for task_labels in labels:
        y = task_labels[order]
        # Rows with none of the labels are shots too.
        classes = [*y.T, ~y.any(axis=1)] if y.ndim == 2 else (y == c for c in np.unique(y[y >= 0]))
        for members in classes:
            rows = order[members]
            turn[rows] = np.minimum(turn[rows], np.arange(len(rows)))
    size = max(MAX_POOL_ROWS, int((turn == 0).sum()))
    return np.sort(order[np.argsort(turn[order], kind="stable")[:size]])


def count_words(texts: Sequence[str], version: int) -> csr_matrix:
    """Hashed, so that words which training never saw still count towards a text's length."""
    if not len(texts):
        return csr_matrix((0, _HASHES), dtype=np.float32)
    split = {"analyzer": words} if version > 1 else {"token_pattern": r"\w+|^\W+$"}
    hasher = HashingVectorizer(
        n_features=_HASHES, alternate_sign=False, norm=None, dtype=np.float32, **split
    )
    # The hasher takes UTF-8, which cannot spell a lone surrogate.
    return hasher.transform(text.encode(errors="replace") for text in texts)


@dataclass
class WordIndex(Stored):
    """Cosines of TF-IDF word vectors, with the IDF of the pool."""

    pool_counts: csr_matrix = stored("pool_counts")
    version: int = stored("tokeniser", default=1)

    def __post_init__(self) -> None:
        self._tfidf = TfidfTransformer(sublinear_tf=True).fit(self.pool_counts)
        self._pool_by_word = self._tfidf.transform(self.pool_counts).T.tocsr()

    def to_pool(self, texts: Sequence[str]) -> np.ndarray:
        return (self._vectors(texts) @ self._pool_by_word).toarray()

    def between(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        return (self._vectors(texts) @ self._vectors(others).T).toarray()

    def nearest(self, rows: TrainingSet, pool_groups: np.ndarray) -> np.ndarray:
        """Each text's similarity to the closest pool row outside its own group."""
        texts, nearest = rows.texts, np.zeros(len(rows.texts), dtype=np.float32)
        for start in range(0, len(texts), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            foreign = rows.groups[chunk, None] != pool_groups
            nearest[chunk] = self.to_pool(texts[chunk]).max(axis=1, where=foreign, initial=0)
        return nearest

    def _vectors(self, texts: Sequence[str]) -> csr_matrix:
        counts = count_words(texts, self.version)
        return self._tfidf.transform(counts, copy=False) if len(texts) else counts
