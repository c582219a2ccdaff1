"""The paper's features: Treebank tokens, Porter stems, counts or TF-IDF, L2 norm."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from nltk.stem import PorterStemmer
from nltk.tokenize import TreebankWordTokenizer
from scipy.sparse import csr_matrix
from sklearn.preprocessing import normalize

from shortlist.scorers.base import Stored, stored

# Tokenising word by word lets the result be cached. The cap bounds what the cache holds.
_WORD = re.compile(r"\S{1,100}")
# Treebank splits only at ASCII marks. One character for one, so that offsets stay true.
_PLAIN_MARKS = str.maketrans("‘’“”„«»—–", "''" + '"' * 5 + ";;")
_TOKENIZER = TreebankWordTokenizer()
_STEMMER = PorterStemmer()


@lru_cache(maxsize=200_000)
def _split_word(word: str) -> tuple[tuple[str, int, int], ...]:
    word = word.translate(_PLAIN_MARKS)
    pieces, end = [], 0
    for token in _TOKENIZER.tokenize(word):
        start = word.find(token, end)
        if token not in ("``", "''") and start >= 0:  # double quotes come back rewritten
            end = start + len(token)
            pieces.append((_STEMMER.stem(token), start, end))
    return tuple(pieces)


def stems(text: str) -> list[str]:
    return [stem for word in _WORD.findall(text) for stem, _, _ in _split_word(word)]


def located_stems(text: str) -> Iterator[tuple[str, int, int]]:
    """Each stem with the start and end of its token in the text."""
    for word in _WORD.finditer(text):
        for stem, start, end in _split_word(word.group()):
            yield stem, word.start() + start, word.start() + end


@dataclass
class BagOfStems(Stored):
    """Texts to unit-length rows. A text with no known stem gives a row of zeros."""

    vocabulary: Sequence[str] = stored("vocabulary")
    weights: np.ndarray = stored("weights")

    def __post_init__(self) -> None:
        self.columns = {stem: column for column, stem in enumerate(self.vocabulary)}

    @classmethod
    def fit(cls, texts: Sequence[str], *, idf: bool, max_stems: int | None = None) -> Self:
        frequency = Counter(stem for text in texts for stem in dict.fromkeys(stems(text)))
        # scikit-learn needs at least one column.
        vocabulary, counts = zip(*(frequency.most_common(max_stems) or [("", 1)]), strict=True)
        weights = np.log((1 + len(texts)) / np.array(counts)) if idf else np.ones(len(counts))
        return cls(list(vocabulary), weights)

    def transform(self, texts: Sequence[str]) -> csr_matrix:
        columns: list[int] = []
        ends = [0]
        for text in texts:
            columns.extend(self.columns[stem] for stem in stems(text) if stem in self.columns)
            ends.append(len(columns))
        rows = csr_matrix(
            (self.weights[columns], columns, ends), shape=(len(texts), len(self.columns))
        )
        rows.sum_duplicates()
        return normalize(rows, copy=False) if len(texts) else rows
