"""Which rows train, calibrate and test. Every set-up and every task gets the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

SPLITS = ("folds", "date", "thesis")
_CALIBRATION_SHARE = 0.1
_NEWEST_SHARE = 0.2
_THESIS_TEST_SHARE = 0.1
# Training, validation and calibration. Scorers tune out of fold, so validation rows lie idle.
_THESIS_SHARES = {"60/15/15/10": (60, 15, 15), "20/10/60/10": (20, 10, 60)}


@dataclass(frozen=True)
class Fold:
    kind: str  # folds of one kind have the same test rows between them, so they can be paired
    split: str
    number: int
    training: np.ndarray
    calibration: np.ndarray
    test: np.ndarray


def cross_validation(rows: np.ndarray, strata: Sequence[Any], count: int, seed: int) -> list[Fold]:
    order, folds = _by_stratum(rows, strata, seed), []
    for number in range(count):
        tested = np.arange(len(order)) % count == number
        # Shuffled anew, or every fold would calibrate on nearly the same rows.
        others = _by_stratum(order[~tested], strata, seed + 1 + number)
        held, training = _spread(others, _CALIBRATION_SHARE)
        folds.append(_fold("folds", "folds", number + 1, training, held, order[tested]))
    return folds


def by_date(rows: np.ndarray, dates: np.ndarray, seed: int) -> list[Fold]:
    """The oldest rows train, the next calibrate, and the newest test."""
    order = np.random.default_rng(seed).permutation(rows)
    order = order[np.argsort(dates[order], kind="stable")]
    known = len(order) - round(_NEWEST_SHARE * len(order))
    training = known - round(_CALIBRATION_SHARE * known)
    return [_fold("date", "date", 1, *np.split(order, [training, known]))]


def thesis_splits(rows: np.ndarray, strata: Sequence[Any], seed: int) -> list[Fold]:
    test, rest = _spread(_by_stratum(rows, strata, seed), _THESIS_TEST_SHARE)
    folds = []
    for name, (training, validation, calibration) in _THESIS_SHARES.items():
        held, others = _spread(rest, calibration / (training + validation + calibration))
        trained, _ = _spread(others, training / (training + validation))
        folds.append(_fold("thesis", name, 1, trained, held, test))
    return folds


def sampled(folds: list[Fold], size: int, seed: int) -> list[Fold]:
    """With `size` random test rows in all for each kind, and no fold that is left with none."""
    kept = {}
    for kind in {fold.kind for fold in folds}:
        tested = np.unique(np.concatenate([fold.test for fold in folds if fold.kind == kind]))
        kept[kind] = np.random.default_rng(seed).permutation(tested)[:size]
    smaller = [replace(fold, test=np.intersect1d(fold.test, kept[fold.kind])) for fold in folds]
    return [fold for fold in smaller if len(fold.test)]


def _by_stratum(rows: np.ndarray, strata: Sequence[Any], seed: int) -> np.ndarray:
    """Shuffled, with each stratum's rows together. Evenly spaced picks are then stratified.

    scikit-learn's splitters refuse strata of one row, which long-tailed labels always have.
    """
    generator = np.random.default_rng(seed)
    order = generator.permutation(rows)
    codes, names = pd.factorize(pd.Series([str(strata[row]) for row in order]))
    return order[np.argsort(generator.permutation(len(names))[codes], kind="stable")]


def _spread(order: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """That share of the rows, evenly spaced, and the others."""
    picked = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    return order[picked], order[~picked]


def _fold(kind: str, split: str, number: int, *parts: np.ndarray) -> Fold:
    return Fold(kind, split, number, *map(np.sort, parts))
