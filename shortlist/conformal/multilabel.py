"""Sets of labels, from one probability a label and a (rows, labels) boolean truth."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from shortlist.conformal.groups import GroupThreshold
from shortlist.conformal.quantile import p_values, threshold
from shortlist.conformal.single import nonconformity


@dataclass(frozen=True)
class BinaryRelevance:
    """A predictor for each label. Promises P(label in set | label is true)."""

    scores: list[np.ndarray]
    groups: list[GroupThreshold]

    @classmethod
    def fit(
        cls,
        probabilities: np.ndarray,
        y: np.ndarray,
        coverage: float,
        delta: float | None = None,
        unseen: np.ndarray | None = None,
    ) -> Self:
        """`unseen` marks the (row, label) pairs that count as misses at any threshold."""
        strangeness = nonconformity(probabilities)
        if unseen is not None:
            strangeness[unseen] = np.inf
        scores = [strangeness[y[:, label], label] for label in range(y.shape[1])]
        return cls(scores, [GroupThreshold.fit(column, coverage, delta) for column in scores])

    def sets(self, probabilities: np.ndarray) -> np.ndarray:
        return nonconformity(probabilities) <= [group.threshold for group in self.groups]

    def p_values(self, probabilities: np.ndarray) -> np.ndarray:
        columns = zip(self.scores, nonconformity(probabilities).T, strict=True)
        return np.column_stack([p_values(scores, column) for scores, column in columns])


@dataclass(frozen=True)
class SharedThreshold:
    """One threshold for all labels."""

    scores: np.ndarray
    threshold: float

    @classmethod
    def joint(
        cls,
        probabilities: np.ndarray,
        y: np.ndarray,
        coverage: float,
        delta: float | None = None,
        unseen: np.ndarray | None = None,
    ) -> Self:
        """Promises P(the set holds every true label). `unseen` marks rows with an unknown one."""
        scores = np.where(y, nonconformity(probabilities), -np.inf).max(axis=1)
        if unseen is not None:
            scores[unseen] = np.inf
        return cls(scores, threshold(scores, coverage, delta))

    @classmethod
    def instance_reproduction(
        cls, probabilities: np.ndarray, y: np.ndarray, coverage: float
    ) -> Self:
        """Promises to cover that share of all true (row, label) pairs, in the long run.

        Pairs of one row are not exchangeable with others, so the threshold comes from conformal
        risk control: a new row could miss as many labels as the fullest row has.
        """
        scores = np.sort(nonconformity(probabilities)[y])
        fullest = y.sum(axis=1).max(initial=1)
        misses = math.floor((1 - coverage) * len(scores) - coverage * fullest + 1e-9)
        return cls(scores, float(scores[-1 - misses]) if misses >= 0 else np.inf)

    def sets(self, probabilities: np.ndarray) -> np.ndarray:
        return nonconformity(probabilities) <= self.threshold

    def p_values(self, probabilities: np.ndarray) -> np.ndarray:
        return p_values(self.scores, nonconformity(probabilities))


@dataclass(frozen=True)
class LabelPowerset:
    """Each label set seen in training is a class. Promises P(the exact true set is among them)."""

    labelsets: np.ndarray  # (classes, labels) bool
    threshold: float

    @classmethod
    def fit(
        cls, probabilities: np.ndarray, y: np.ndarray, coverage: float, training_y: np.ndarray
    ) -> Self:
        labelsets = distinct_rows(training_y)
        column = {labelset.tobytes(): number for number, labelset in enumerate(labelsets)}
        true = np.array([column.get(row.tobytes(), -1) for row in y])
        scores = _surprise(probabilities, labelsets)[np.arange(len(y)), true]
        return cls(labelsets, threshold(np.where(true >= 0, scores, np.inf), coverage))

    def candidates(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, label sets): which of `labelsets` each row could be."""
        return _surprise(probabilities, self.labelsets) <= self.threshold

    def sets(self, probabilities: np.ndarray) -> np.ndarray:
        """The labels of all candidates together."""
        return self.candidates(probabilities).astype(np.float32) @ self.labelsets > 0


def distinct_rows(y: np.ndarray) -> np.ndarray:
    """As `np.unique(y, axis=0)`, which is slow on wide rows."""
    first = {row.tobytes(): number for number, row in enumerate(np.packbits(y, axis=1))}
    return y[[first[key] for key in sorted(first)]]


def _surprise(probabilities: np.ndarray, labelsets: np.ndarray) -> np.ndarray:
    p = np.clip(np.asarray(probabilities, dtype=np.float64), 1e-12, 1 - 1e-12)
    absent = np.log1p(-p)
    return (absent - np.log(p)) @ labelsets.T.astype(np.float64) - absent.sum(axis=1, keepdims=True)
