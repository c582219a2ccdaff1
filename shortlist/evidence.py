"""The words of a text that point to a class, after section 4.1 of the conformal prompting paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.svm import LinearSVC

from shortlist.scorers.linear import fit_one_against_rest
from shortlist.scorers.similarity import choose_pool
from shortlist.scorers.stems import BagOfStems, located_stems

Span = tuple[int, int]

# A word's weight for a class must reach this share of its highest for any class, of the
# class's highest, and of the highest in the text. The paper subtracts every other class's
# weight instead, which at a thousand classes leaves most texts with no evidence.
_SHARE_OF_WORD = 0.5
_SHARE_OF_CLASS = 0.25
_SHARE_OF_TEXT = 0.5


@dataclass(frozen=True)
class Evidence:
    """A linear bag-of-stems model of its own, so it serves beside any scorer.

    It shows what the training rows associate with a class, not how a scorer decided.
    """

    columns: dict[str, int]
    weights: csr_matrix  # (classes, stems), only those that point to the class

    @classmethod
    def fit(cls, texts: Sequence[str], y: np.ndarray, n_classes: int) -> Self:
        """`y` holds class numbers (-1 if unlabelled), or a bool column a label."""
        rows = choose_pool([y], seed=0)
        texts = [texts[row] for row in rows]
        bag = BagOfStems.fit(texts, idf=False)
        learner = LinearSVC(dual=True, tol=0.1, random_state=0)
        model = fit_one_against_rest(learner, bag.transform(texts), y[rows], n_classes)
        is_word = [any(map(str.isalnum, stem)) for stem in bag.columns]
        weights = model.weights.T.maximum(0).multiply([is_word]).tocoo()
        least = np.maximum(
            _SHARE_OF_WORD * weights.max(axis=0).toarray().ravel()[weights.col],
            _SHARE_OF_CLASS * weights.max(axis=1).toarray().ravel()[weights.row],
        )
        weights.data[weights.data < least] = 0
        weights.eliminate_zeros()
        return cls(bag.columns, weights.tocsr())

    def spans(self, texts: Sequence[str], classes: Sequence[int]) -> list[list[Span]]:
        """For each text, the (start, end) offsets of the words that point to its class.

        Adjacent words share a span. A text with no such word, or with class -1, gets none.
        """
        weights = {}
        for label in set(classes):
            row = self.weights[label]
            weights[label] = dict(zip(row.indices, row.data, strict=True)) if label >= 0 else {}
        return [
            self._text_spans(text, weights[label])
            for text, label in zip(texts, classes, strict=True)
        ]

    def _text_spans(self, text: str, weights: dict[int, float]) -> list[Span]:
        words = [
            (weight, start, end)
            for stem, start, end in located_stems(text)
            if (weight := weights.get(self.columns.get(stem, -1)))
        ]
        least = _SHARE_OF_TEXT * max((weight for weight, _, _ in words), default=0)
        spans: list[Span] = []
        for weight, start, end in words:
            if weight < least:
                continue
            if spans and not text[spans[-1][1] : start].strip():
                start = spans.pop()[0]
            spans.append((start, end))
        return spans
