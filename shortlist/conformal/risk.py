"""The confidence above which rows can go unreviewed at a bounded error rate."""

import numpy as np
from scipy.special import betainc

_CANDIDATES = 100


def _tail(errors: np.ndarray, rows: np.ndarray, max_error: float) -> np.ndarray:
    """P(this few errors), were the error rate `max_error`; counts may be fractional."""
    right = rows - errors
    return np.where(right > 0, betainc(np.maximum(right, 1e-9), errors + 1, 1 - max_error), 1.0)


def _counts(
    confidence: np.ndarray, correct: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    accepted = confidence >= thresholds[:, None]
    return (accepted & ~correct).sum(axis=1), accepted.sum(axis=1)


def testing_order(
    confidence: np.ndarray, correct: np.ndarray, calibration_rows: int, max_error: float
) -> np.ndarray:
    """Thresholds from strict to lax, chosen on rows other than the calibration rows.

    Testing ends at the first failure, and a very strict threshold fails for lack of rows. So the
    order starts where a pass is likeliest.
    """
    if not len(confidence):
        return np.zeros(1)
    quantiles = np.quantile(confidence, np.linspace(0, 1, _CANDIDATES, endpoint=False))
    thresholds = np.unique(np.append(quantiles, 0.0))[::-1]
    errors, rows = _counts(confidence, correct, thresholds)
    scale = calibration_rows / len(confidence)
    return thresholds[int(np.argmin(_tail(errors * scale, rows * scale, max_error))) :]


def certified_threshold(
    confidence: np.ndarray,
    correct: np.ndarray,
    order: np.ndarray,
    max_error: float,
    delta: float = 0.05,
) -> float:
    """The last threshold in `order` before an exact binomial test fails; infinite if none passes.

    With probability 1 − `delta`, rows at or above it are wrong at most `max_error` of the time.
    """
    passed = _tail(*_counts(confidence, correct, order), max_error) <= delta
    run = int(np.argmin(np.append(passed, False)))
    return float(order[run - 1]) if run else np.inf
