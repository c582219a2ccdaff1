"""Sets that hold a row's one true class.

A true class is its column number, or negative for a label that training never saw. Such a label
is in no set, so its score is infinite.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from shortlist.conformal.groups import GroupThreshold
from shortlist.conformal.quantile import count_at_least, rank_for, rows_needed, threshold

_RAPS_FREE_RANKS = 5
_RAPS_PENALTY = 0.01
# A class gets its own threshold if it can expect this many times the rows that one needs.
_MONDRIAN_MARGIN = 1.5
_BOOST_POWERS = np.arange(1, 21) / 10
_BOOST_SMOOTHING = 3  # rows added to every class, so that one with a single row is not in every set
_EXTRA_CLASSES, _EXTRA_SHARE = 0.7, 0.4  # sets may grow by the lesser of these
_NEAR_ENOUGH, _LEAST_GAIN = 0.01, 0.05
_GAIN_FOR_GROWTH = 0.3  # sets that grow by a tenth must gain 3 points


def nonconformity(probabilities: np.ndarray, method: str = "lac") -> np.ndarray:
    """How strange each class would be as the truth: 1 − p, or for APS the mass ranked above it."""
    probabilities = np.asarray(probabilities, dtype=np.float64)
    if method not in ("aps", "raps"):
        return 1 - probabilities
    order = np.argsort(-probabilities, axis=1, kind="stable")
    ranked = np.take_along_axis(probabilities, order, axis=1)
    above = np.cumsum(ranked, axis=1) - ranked
    if method == "raps":
        above += _RAPS_PENALTY * np.maximum(0, np.arange(ranked.shape[1]) + 1 - _RAPS_FREE_RANKS)
    scores = np.empty_like(above)
    np.put_along_axis(scores, order, above, axis=1)
    return scores


def ranked_members(probabilities: np.ndarray, sets: np.ndarray) -> list[list[int]]:
    """Each row's set, likeliest first."""
    rows, columns = np.nonzero(sets)
    ranked = columns[np.lexsort((-probabilities[rows, columns], rows))].tolist()
    ends = np.cumsum(np.bincount(rows, minlength=len(sets))).tolist()
    return [ranked[start:end] for start, end in pairwise([0, *ends])]


def true_scores(probabilities: np.ndarray, y: np.ndarray, method: str = "lac") -> np.ndarray:
    scores = nonconformity(probabilities, method)[np.arange(len(y)), np.maximum(y, 0)]
    return np.where(y >= 0, scores, np.inf)


@dataclass(frozen=True)
class MarginalSets:
    """Inductive conformal sets: one threshold, coverage on average over all rows."""

    method: str
    threshold: float
    boosts: np.ndarray | None = None  # each class's probability is multiplied by its own

    @classmethod
    def fit(
        cls,
        probabilities: np.ndarray,
        y: np.ndarray,
        coverage: float,
        method: str = "lac",
        delta: float | None = None,
        boosts: np.ndarray | None = None,
    ) -> Self:
        scores = true_scores(probabilities if boosts is None else probabilities * boosts, y, method)
        return cls(method, threshold(scores, coverage, delta), boosts)

    def sets(self, probabilities: np.ndarray) -> np.ndarray:
        boosted = probabilities if self.boosts is None else probabilities * self.boosts
        return nonconformity(boosted, self.method) <= self.threshold


def balancing_boosts(
    probabilities: np.ndarray, y: np.ndarray, sizes: np.ndarray, coverage: float
) -> np.ndarray | None:
    """Boosts that move coverage from common classes to rare ones; None if they would gain little.

    A boost is a power of the class's rarity. The power grows until the classes' mean coverage is
    near the level, or the sets have grown by their budget. Choose it on rows other than the
    calibration rows, and the coverage over all rows holds as before.
    """
    seen = y >= 0
    rows = np.bincount(y[seen], minlength=len(sizes))
    rarity = (sizes.max() + _BOOST_SMOOTHING) / (sizes + _BOOST_SMOOTHING)

    def tried(boosts: np.ndarray | None) -> tuple[float, float]:
        sets = MarginalSets.fit(probabilities, y, coverage, boosts=boosts).sets(probabilities)
        hits = np.bincount(y[seen], sets[seen, y[seen]], minlength=len(sizes))
        return (hits[rows > 0] / rows[rows > 0]).mean(), sets.sum(axis=1).mean()

    plain, plain_size = tried(None)
    best, reached = None, plain
    for power in _BOOST_POWERS:
        if reached >= coverage - _NEAR_ENOUGH:
            break
        class_coverage, size = tried(rarity**power)
        if size > plain_size + min(_EXTRA_CLASSES, _EXTRA_SHARE * plain_size):
            break
        worth = plain + _GAIN_FOR_GROWTH * (size / max(plain_size, 1) - 1)
        if class_coverage > max(reached, worth):
            best, reached = rarity**power, class_coverage
    return best if reached >= plain + _LEAST_GAIN else None


@dataclass(frozen=True)
class MondrianSets:
    """Coverage for each common class, and for the rare and unseen ones taken together."""

    group_of: np.ndarray  # for each class; group 0 is the pool
    groups: list[GroupThreshold]

    @classmethod
    def fit(
        cls,
        probabilities: np.ndarray,
        y: np.ndarray,
        coverage: float,
        shares: np.ndarray,
        delta: float | None = None,
    ) -> Self:
        """`shares` are the classes' shares of the training rows: they alone decide the groups."""
        common = shares * len(y) >= _MONDRIAN_MARGIN * rows_needed(coverage, delta)
        group_of = np.where(common, np.cumsum(common), 0)
        scores, row_group = true_scores(probabilities, y), np.where(y >= 0, group_of[y], 0)
        groups = [
            GroupThreshold.fit(scores[row_group == group], coverage, delta)
            for group in range(int(common.sum()) + 1)
        ]
        return cls(group_of, groups)

    def sets(self, probabilities: np.ndarray) -> np.ndarray:
        thresholds = np.array([group.threshold for group in self.groups])
        return nonconformity(probabilities) <= thresholds[self.group_of]


@dataclass(frozen=True)
class CrossSets:
    """Cross-conformal sets: each fold's rows are scored by a model that did not see them."""

    fold_scores: list[np.ndarray]  # sorted
    needed: int  # a class enters if this many calibration scores are at least its own

    @classmethod
    def fit(
        cls, probabilities: np.ndarray, y: np.ndarray, folds: np.ndarray, coverage: float
    ) -> Self:
        scores = true_scores(probabilities, y)
        fold_scores = [np.sort(scores[folds == fold]) for fold in range(int(folds.max()) + 1)]
        return cls(fold_scores, len(y) + 1 - rank_for(len(y), coverage))

    def sets(self, fold_probabilities: Sequence[np.ndarray]) -> np.ndarray:
        """Takes the new rows' probabilities under each fold's model."""
        counts = [
            count_at_least(scores, nonconformity(probabilities))
            for scores, probabilities in zip(self.fold_scores, fold_probabilities, strict=False)
        ]
        return np.sum(counts, axis=0) >= self.needed


def cross_guarantee(coverage: float, rows: int, folds: int) -> float:
    """The worst-case coverage of cross-conformal sets; in practice they reach `coverage`."""
    return max(0.0, 1 - 2 * (1 - coverage) - 2 * coverage * (1 - 1 / folds) / (rows / folds + 1))
