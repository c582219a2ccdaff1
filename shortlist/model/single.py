"""A task with one label a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist.conformal.single import MarginalSets, MondrianSets
from shortlist.data.labels import UNLABELLED, Label
from shortlist.model.logistic import Logistic, log_odds
from shortlist.model.task import Task, Truth, Tuning

# Similarities span a tenth of the range of log odds, and both meet the same prior.
_SIMILARITY_SCALE = 10


def _familiarity(scored: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    return np.column_stack([log_odds(scored.max(axis=1)), _SIMILARITY_SCALE * nearest])


def fit_known_label_model(tuning: Tuning) -> Logistic:
    """P(the row's label is one that training saw)."""
    signals = _familiarity(tuning.probabilities, tuning.nearest)
    return Logistic.fit(signals, ~tuning.truth.unseen, np.array([0.0, 0.0, 6.0]))


@dataclass(frozen=True)
class SingleLabelTask(Task):
    multi_label = False

    def encode(self, labels: Sequence[Label | None]) -> Truth:
        y = self.classes.encode(labels)
        labelled = y != UNLABELLED
        return Truth(y, labelled, labelled & ((y < 0) | (self.support[np.maximum(y, 0)] == 0)))

    def decode(self, predictions: np.ndarray, probabilities: np.ndarray) -> list[Any]:
        return [self.classes.values[number] for number in predictions.tolist()]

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
            shares = self.support / self.support.sum()
            return MondrianSets.fit(probabilities, y, coverage, shares, delta)
        return MarginalSets.fit(probabilities, y, coverage, method, delta)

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

    def set_faults(self, sets: np.ndarray) -> dict[str, np.ndarray]:
        return {"empty_set": sets.sum(axis=1) == 0}
