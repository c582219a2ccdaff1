"""The confidence from which final decisions pass unreviewed at a bounded error."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from shortlist.conformal.quantile import rows_needed
from shortlist.conformal.risk import (
    certified_threshold,
    order_without_labels,
    outcomes_at,
    testing_order,
)
from shortlist.model.task import Truth
from shortlist.pipeline.backing_off import broad_first, ladder, rungs_right
from shortlist.pipeline.deciding import TaskResult

_DELTA = 0.05


@dataclass(frozen=True)
class Certificate:
    max_error: float
    threshold: float  # infinite if nothing is certified
    calibration_rows: int
    passed: int  # of those rows
    error: float | None  # of those that pass

    def summary(self, automated: float) -> dict[str, Any]:
        threshold = self.threshold if math.isfinite(self.threshold) else None
        return asdict(self) | {"threshold": threshold, "text": self._in_words(automated)}

    def _in_words(self, automated: float) -> str:
        bound = f"{100 * self.max_error:g}%"
        if math.isfinite(self.threshold):
            return (
                f"{automated:.0%} of rows need no review: with {1 - _DELTA:.0%} confidence, such "
                f"rows are wrong at most {bound} of the time."
            )
        needed = rows_needed(1 - self.max_error, _DELTA)
        cause = (
            f"that takes at least {needed} calibration rows, and there are {self.calibration_rows}"
            if self.calibration_rows < needed
            else f"even the surest of the {self.calibration_rows} calibration rows are too few or "
            "too often wrong. Calibrate on more rows, or allow more error"
        )
        return f"An error of {bound} cannot be certified, so every row is for review: {cause}."


def certify(result: TaskResult, truth: Truth, max_error: float, back_off: bool) -> Certificate:
    """`result` is that of the calibration rows, flagged only for reasons other than confidence."""
    task, tuning = result.task, result.task.tuning

    def judged(
        probabilities: np.ndarray, predictions: np.ndarray, confidence: np.ndarray, truth: Truth
    ) -> tuple[np.ndarray, np.ndarray]:
        if back_off and task.tree:
            sure = ladder(task.tree, probabilities, predictions, confidence)
            sure = broad_first(task.tree, sure, predictions, max_error)
            return sure, rungs_right(task.tree, predictions, truth)
        return confidence, task.correct(predictions, truth)

    rows, eligible = int(truth.labelled.sum()), truth.labelled & (result.reasons == "")
    found = judged(result.probabilities, result.predictions, result.confidence, truth)
    confidence, correct = (own[eligible] for own in found)
    if task.barely_tuned:
        order = order_without_labels(confidence, rows_needed(1 - max_error, _DELTA))
    else:
        scored, predictions = tuning.probabilities, task.predict(tuning.probabilities)
        sure = task.confidence(scored, predictions, scored, tuning.nearest)
        order = testing_order(*judged(scored, predictions, sure, tuning.truth), rows, max_error)
    threshold = certified_threshold(confidence, correct, order, max_error, _DELTA)
    passed = outcomes_at(confidence, correct, threshold)
    error = float(1 - np.mean(passed)) if len(passed) else None
    return Certificate(max_error, threshold, rows, len(passed), error)
