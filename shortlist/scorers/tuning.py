"""Held-out training rows, and the measure by which settings are chosen on them."""

import numpy as np
from sklearn.metrics import f1_score

_ENOUGH_ROWS = 1_000
_MAX_FOLD_ROWS = 3_000


def held_out_folds(groups: np.ndarray, seed: int, n_folds: int = 5) -> list[np.ndarray]:
    """Disjoint random folds of row numbers, each group whole in one of them.

    Each fold costs a fit, so there are only as many as it takes to hold out enough rows.
    """
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    n_folds = max(n_folds, len(groups) // _MAX_FOLD_ROWS)
    fold_of_row = np.random.default_rng(seed).permutation(len(distinct))[group_of_row] % n_folds
    folds: list[np.ndarray] = []
    while len(folds) < min(n_folds, len(distinct)) and sum(map(len, folds)) < _ENOUGH_ROWS:
        folds.append(np.flatnonzero(fold_of_row == len(folds)))
    return folds


def other_rows(rows: np.ndarray, n_rows: int) -> np.ndarray:
    return np.setdiff1d(np.arange(n_rows), rows)


def macro_f1(logits: np.ndarray, y: np.ndarray) -> float:
    """Of the top class or, for multi-label `y`, of the labels with a positive logit."""
    truth, predicted = (y, logits > 0) if y.ndim == 2 else (y[y >= 0], logits[y >= 0].argmax(1))
    if not len(truth):
        return 0.0
    return float(f1_score(truth, predicted, average="macro", zero_division=0))
