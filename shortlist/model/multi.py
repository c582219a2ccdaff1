"""A task with any number of labels a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shortlist.conformal.multilabel import BinaryRelevance, SharedThreshold
from shortlist.conformal.single import ranked_members
from shortlist.data.classes import Schema
from shortlist.data.labels import Label
from shortlist.model.logistic import Logistic, log_odds
from shortlist.model.task import Task, Truth, Tuning

_CUTS = np.arange(0.5, 0.09, -0.025)
_UNTUNED_CUT = 0.3  # at one half, most rows would get no label


def predict_labels(probabilities: np.ndarray, cuts: np.ndarray, none: int | None) -> np.ndarray:
    predictions = probabilities >= cuts
    if none is not None:
        predictions[:, none] = False
        predictions[:, none] = ~predictions.any(axis=1)
    return predictions


def fit_cuts(tuning: Tuning, none: int | None) -> np.ndarray:
    """The probability from which each label is predicted.

    At one half a rare label is hardly ever predicted, so a cut is lowered while that gains more
    macro-F1 than it costs subset accuracy. The fewer rows are wrong, the dearer each further one.
    """
    probabilities, y = tuning.probabilities, tuning.truth.y
    rows, labels = y.shape
    if not rows:
        return np.full(labels, _UNTUNED_CUT)
    cuts = np.full(labels, 0.5)
    wrong = (probabilities >= cuts) != y
    if none is not None:
        wrong[:, none] = False
    mistakes = wrong.sum(axis=1)
    for label in np.argsort(-y.sum(axis=0), kind="stable"):
        if label == none or not y[:, label].any():
            continue
        truth, elsewhere = y[:, label], mistakes - wrong[:, label]
        predicted = probabilities[:, label] >= _CUTS[:, None]
        # Half truth and half probability, or a rare label's cut would follow a few rows' luck.
        likely = (truth + probabilities[:, label]) / 2
        f1 = 2 * (predicted @ likely) / (predicted.sum(axis=1) + likely.sum())
        exact = np.where(predicted, likely, 1 - likely) @ (elsewhere == 0) / rows
        exact_weight = exact[0] / max(1 - exact[0], 1e-3)
        best = int(np.argmax(f1 / labels + exact_weight * exact))
        cuts[label], mistakes = _CUTS[best], elsewhere + (predicted[best] != truth)
    return cuts


def _exactness(probabilities: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return log_odds(np.where(predictions, probabilities, 1 - probabilities).prod(axis=1))[:, None]


@dataclass(frozen=True)
class MultiLabelTask(Task):
    multi_label = True

    cuts: np.ndarray
    none: int | None  # the "none of these" label

    @classmethod
    def of(cls, schema: Schema, y: np.ndarray, counted: np.ndarray, tuning: Tuning) -> Self:
        cuts = fit_cuts(tuning, schema.none)
        predictions = predict_labels(tuning.probabilities, cuts, schema.none)
        # A plain product misses P(every label is right), since labels are correlated.
        signals = _exactness(tuning.probabilities, predictions)
        exact = (predictions == tuning.truth.y).all(axis=1)
        about = (schema.name, schema.subject, schema.classes, schema.descriptions)
        all_right = Logistic.fit(signals, exact, np.array([1.0, 0.0]))
        return cls(
            *about, y, counted, tuning, all_right, None, cuts, schema.none, listed=schema.listed
        )

    def encode(self, labels: Sequence[Sequence[Label] | None]) -> Truth:
        y = self.classes.indicator(labels, self.none)
        return Truth(y[:, :-1], np.array([row is not None for row in labels], dtype=bool), y[:, -1])

    def decode(self, predictions: np.ndarray, probabilities: np.ndarray) -> list[Any]:
        values = self.classes.values
        return [[values[n] for n in row] for row in ranked_members(probabilities, predictions)]

    def conformal_predictor(
        self,
        probabilities: np.ndarray,
        truth: Truth,
        coverage: float,
        method: str,
        delta: float | None = None,
    ) -> BinaryRelevance | SharedThreshold:
        if method == "joint":
            return SharedThreshold.joint(probabilities, truth.y, coverage, delta, truth.unseen)
        # Only every set could cover a label with no example, or whose one example is left out.
        unseen = (probabilities == 0) & (self.support <= 1)
        return BinaryRelevance.fit(probabilities, truth.y, coverage, delta, unseen)

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return predict_labels(probabilities, self.cuts, self.none)

    def indicator(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def confidence(
        self, probabilities: np.ndarray, predictions: np.ndarray, scored: np.ndarray, nearest: Any
    ) -> np.ndarray:
        return self.confidence_model(_exactness(probabilities, predictions))

    def reflecting(self, probabilities: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        moved = np.where(predictions, self.cuts, self.cuts - 1e-6)
        return np.where(self.predict(probabilities) == predictions, probabilities, moved)

    def set_faults(self, sets: np.ndarray) -> dict[str, np.ndarray]:
        sizes = sets.sum(axis=1)
        faults = {"empty_set": sizes == 0, "full_set": (sizes == sets.shape[1]) & (sizes > 1)}
        if self.none is not None:
            faults["contradictory_set"] = sets[:, self.none] & (sizes > 1)
        return faults
