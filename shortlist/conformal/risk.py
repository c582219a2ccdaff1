"""The confidence above which rows can go unreviewed at a bounded error rate.

A row may have several answers, each surer than the last: `confidence` and `correct` are then
(rows, answers), and at a threshold the row gives the first that reaches it.
"""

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
    outcomes = [outcomes_at(confidence, correct, threshold) for threshold in thresholds]
    return np.array([(~own).sum() for own in outcomes]), np.array(list(map(len, outcomes)))


def outcomes_at(confidence: np.ndarray, correct: np.ndarray, threshold: float) -> np.ndarray:
    """For each row that passes, whether its answer is right."""
    sure = confidence >= threshold
    if sure.ndim == 2:
        sure &= sure.cumsum(axis=1) == 1
    return correct[sure]


def _candidates(confidence: np.ndarray) -> np.ndarray:
    count = _CANDIDATES * (confidence.size // len(confidence))
    quantiles = np.quantile(confidence, np.linspace(0, 1, count, endpoint=False))
    return np.unique(np.append(quantiles, 0.0))[::-1]


def testing_order(
    confidence: np.ndarray, correct: np.ndarray, calibration_rows: int, max_error: float
) -> np.ndarray:
    """Thresholds from strict to lax, chosen on rows other than the calibration rows.

    Testing ends at the first failure, and a very strict threshold fails for lack of rows. So the
    order starts where a pass is likeliest.
    """
    if not len(confidence):
        return np.zeros(1)
    thresholds = _candidates(confidence)
    errors, rows = _counts(confidence, correct, thresholds)
    scale = calibration_rows / len(confidence)
    return thresholds[int(np.argmin(_tail(errors * scale, rows * scale, max_error))) :]


def order_without_labels(confidence: np.ndarray, needed: int) -> np.ndarray:
    """Thresholds from the calibration rows' own confidences, where there are no other rows.

    The order starts where enough rows pass to bear a few errors; `needed` of them bear none.
    """
    surest = np.sort(confidence if confidence.ndim == 1 else confidence[:, -1])[::-1]
    rows = len(surest)
    first = max(needed, rows // 5, min(3 * needed, rows // 3))
    if first >= rows:
        return np.zeros(1)
    # Just above the next row, so that the rows which pass had no part in the threshold.
    start = np.nextafter(surest[first], np.inf)
    thresholds = _candidates(confidence)
    return np.append(start, thresholds[thresholds < start])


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
