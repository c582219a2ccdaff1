"""A task with one label a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from shortlist.conformal.single import MarginalSets, MondrianSets, balancing_boosts
from shortlist.data.classes import Schema
from shortlist.data.labels import UNLABELLED, Label
from shortlist.model.logistic import Logistic, log_odds
from shortlist.model.task import AUTO_LEVELS, Task, Truth, Tuning

# Similarities span a tenth of the range of log odds, and both meet the same prior.
_SIMILARITY_SCALE = 10
_ROWS_TO_BALANCE = 100


def _familiarity(scored: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    return np.column_stack([log_odds(scored.max(axis=1)), _SIMILARITY_SCALE * nearest])


@dataclass(frozen=True)
class SingleLabelTask(Task):
    multi_label = False

    @classmethod
    def of(cls, schema: Schema, y: np.ndarray, counted: np.ndarray, tuning: Tuning) -> Self:
        signals = _familiarity(tuning.probabilities, tuning.nearest)
        label_was_seen = Logistic.fit(signals, ~tuning.truth.unseen, np.array([0.0, 0.0, 6.0]))
        about = (schema.name, schema.subject, schema.classes, schema.descriptions)
        return cls(*about, y, counted, tuning, label_was_seen, None, listed=schema.listed)

    @cached_property
    def boosts(self) -> np.ndarray | None:
        """For the balanced method. They are the same at any coverage, so that its sets nest."""
        truth = self.tuning.truth
        if np.count_nonzero(~truth.unseen) < _ROWS_TO_BALANCE:
            return None
        levels = [level for level in AUTO_LEVELS if level < 1 - truth.unseen.mean()]
        level = self.compact_level(levels, "lac")
        y = np.where(truth.unseen, -1, truth.y)
        return (
            balancing_boosts(self.tuning.probabilities, y, self.support, level) if level else None
        )

    def encode(self, labels: Sequence[Label | None]) -> Truth:
        y = self.classes.encode(labels)
        labelled = y != UNLABELLED
        return Truth(y, labelled, labelled & ((y < 0) | ~self.possible[np.maximum(y, 0)]))

    def decode(self, predictions: np.ndarray, probabilities: np.ndarray) -> list[Any]:
        return [self.classes.values[n] if n >= 0 else None for n in predictions.tolist()]

    def conformal_predictor(
        self,
        probabilities: np.ndarray,
        truth: Truth,
        coverage: float,
        method: str,
        delta: float | None = None,
    ) -> MarginalSets | MondrianSets:
        y = np.where(truth.unseen, -1, truth.y)
        if method == "mondrian":
            return MondrianSets.fit(probabilities, y, coverage, self.shares, delta)
        boosts = self.boosts if method == "balanced" else None
        return MarginalSets.fit(probabilities, y, coverage, method, delta, boosts)

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)

    def indicator(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, None] == np.arange(len(self.classes))

    def confidence(
        self, probabilities: np.ndarray, predictions: np.ndarray, scored: np.ndarray, nearest: Any
    ) -> np.ndarray:
        known = self.confidence_model(_familiarity(scored, nearest))
        return known * probabilities[np.arange(len(predictions)), predictions]

    def reflecting(self, probabilities: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        probabilities = probabilities.astype(np.float64)
        rows = np.flatnonzero(probabilities.argmax(axis=1) != predictions)
        behind = probabilities[rows].max(axis=1) - probabilities[rows, predictions[rows]]
        probabilities[rows, predictions[rows]] += behind + 1e-6
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def rare_rivals(
        self, sets: np.ndarray, predictions: np.ndarray, max_error: float
    ) -> np.ndarray:
        rare = self.support < max_error * self.support.sum()
        if self.calibration is None or getattr(self.calibration.predictor, "boosts", None) is None:
            rare[:] = False
        return (sets & rare & ~self.indicator(predictions)).any(axis=1)

    def set_faults(self, sets: np.ndarray) -> dict[str, np.ndarray]:
        return {"empty_set": sets.sum(axis=1) == 0}
