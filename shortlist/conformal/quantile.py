"""Thresholds from calibration scores, and what each one promises."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from scipy.special import bdtr, betaincinv


@lru_cache(maxsize=128)
def _exact(coverage: float) -> Fraction:
    # In floats 20 * 0.95 need not be 19, and the ceiling would then be one rank off.
    return Fraction(coverage).limit_denominator(10**9)


def rank_for(n: int, coverage: float, delta: float | None = None) -> int:
    """Which of `n` scores, counted from the smallest, is the threshold; above `n` if none is.

    Coverage holds on average over calibration sets, or with `delta`, for all but that share.
    """
    on_average = math.ceil((n + 1) * _exact(coverage))
    if delta is None:
        return on_average
    # The k-th score's coverage is Beta(k, n + 1 - k), whose tail is a binomial sum.
    too_risky = int(np.sum(1 - bdtr(np.arange(n), n, coverage) > delta))
    return max(on_average, too_risky + 1)


def threshold(scores: np.ndarray, coverage: float, delta: float | None = None) -> float:
    """The highest score that a set admits; infinite when there are too few scores."""
    rank = rank_for(len(scores), coverage, delta)
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def rows_needed(coverage: float, delta: float | None = None) -> int:
    """The fewest calibration rows that give a finite threshold."""
    on_average = math.ceil(_exact(coverage) / (1 - _exact(coverage)))
    if delta is None:
        return on_average
    return max(on_average, math.ceil(math.log(delta) / math.log(coverage)))


def level_of(rank: int, n: int, delta: float | None = None) -> float:
    """The coverage that the `rank`-th of `n` scores promises: on average, or exactly at `delta`."""
    if rank < 1:
        return 0.0
    if delta is None:
        return rank / (n + 1)
    return float(betaincinv(rank, n + 1 - rank, delta))


def hoeffding_slack(n: int, delta: float = 0.05) -> float:
    """What (E, δ)-validity adds to the error rate. `level_of` is exact, and so tighter."""
    return math.sqrt(math.log(1 / delta) / (2 * n)) if n else math.inf


def count_at_least(sorted_scores: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return len(sorted_scores) - np.searchsorted(sorted_scores, scores, side="left")


def p_values(calibration_scores: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each score, the share of calibration scores, itself included, that are as strange."""
    return (count_at_least(np.sort(calibration_scores), scores) + 1) / (len(calibration_scores) + 1)
