"""What single-label and multi-label tasks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from shortlist.conformal.drift import DriftReference
from shortlist.data.class_list import ClassList, Tree
from shortlist.data.labels import Classes, Label
from shortlist.model.logistic import Logistic

CONFIDENT = 0.9
AUTO_LEVELS = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5)
AUTO_MEAN_SET_SIZE = 10
_FEW_TUNING_ROWS = 50


@dataclass(frozen=True)
class Truth:
    """Rows' labels, as numbers."""

    y: np.ndarray  # class numbers, negative if unknown; multi-label: (rows, labels) bool
    labelled: np.ndarray
    unseen: np.ndarray  # the row has a label that the scorer was not trained on

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.y[rows], self.labelled[rows], self.unseen[rows])


@dataclass(frozen=True)
class Tuning:
    """Training rows scored out of fold. All is tuned on these, never on calibration rows."""

    rows: np.ndarray
    log_probabilities: np.ndarray  # half precision, to keep model files small
    nearest: np.ndarray
    truth: Truth

    @cached_property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.log_probabilities.astype(np.float32))


@dataclass(frozen=True)
class Calibration:
    coverage: float
    method: str  # a conformal method, or for multi-label a guarantee
    delta: float | None
    predictor: Any
    rows: int
    drift: DriftReference
    backtest: float | None = None  # coverage on newer calibration rows, by thresholds from older


@dataclass(frozen=True)
class CalibrationScores:
    """The lists have an item a task."""

    probabilities: list[np.ndarray]
    truths: list[Truth]
    nearest: np.ndarray
    folds: np.ndarray | None = None  # for cross-conformal sets


@dataclass(frozen=True)
class Task(ABC):
    multi_label: ClassVar[bool]

    name: str
    subject: str  # what prompts call the task
    classes: Classes
    descriptions: list[str]
    y: np.ndarray  # of the training rows
    counted: np.ndarray  # False for a training row that only repeats another, or is a machine's
    tuning: Tuning
    confidence_model: Logistic
    calibration: Calibration | None
    listed: ClassList | None = field(default=None, kw_only=True)  # if the classes are closed

    @property
    def counted_y(self) -> np.ndarray:
        return self.y[self.counted]

    @cached_property
    def support(self) -> np.ndarray:
        """People's training rows for each class, repeats apart."""
        return self._sizes(self.counted_y)

    @cached_property
    def possible(self) -> np.ndarray:
        """(classes,) bool: the model can give this label."""
        return (self._sizes(self.y) > 0) | (self.listed is not None)

    @cached_property
    def shares(self) -> np.ndarray:
        """The share of people's training rows that has each label; all alike if there are none."""
        if not self.support.any():
            return np.full(len(self.classes), 1 / len(self.classes))
        return self.support / (self.counted.sum() if self.multi_label else self.support.sum())

    @property
    def barely_tuned(self) -> bool:
        """It started from a list, and has too few tuning rows to rehearse on."""
        return self.listed is not None and len(self.tuning.rows) < _FEW_TUNING_ROWS

    @cached_property
    def tree(self) -> Tree | None:
        """The classes' ancestors, to which a single label can back off."""
        if self.listed is None or self.multi_label:
            return None
        return Tree.of(self.classes.values, [entry.parent for entry in self.listed.entries])

    @cached_property
    def codes(self) -> dict[Label, str]:
        return {e.label: e.code for e in (self.listed.entries if self.listed else ()) if e.code}

    def _sizes(self, y: np.ndarray) -> np.ndarray:
        return y.sum(axis=0) if y.ndim == 2 else np.bincount(y[y >= 0], minlength=len(self.classes))

    @cached_property
    def tuning_sets(self) -> np.ndarray:
        """The sets that the tuning rows would get, found without the calibration rows."""
        if self.calibration is None or not len(self.tuning.rows):
            return np.zeros(self.tuning.probabilities.shape, dtype=bool)
        return self.rehearse(self.calibration.coverage, self.calibration.method)

    def compact_level(self, levels: Sequence[float], method: str) -> float | None:
        """The first of `levels` at which the tuning rows' sets are small enough."""
        sizes = (self.rehearse(level, method).sum(axis=1).mean() for level in levels)
        return next(
            (n for n, size in zip(levels, sizes, strict=True) if size <= AUTO_MEAN_SET_SIZE), None
        )

    def rehearse(self, coverage: float, method: str) -> np.ndarray:
        method = "lac" if method == "cross" else method
        probabilities = self.tuning.probabilities
        predictor = self.conformal_predictor(probabilities, self.tuning.truth, coverage, method)
        return predictor.sets(probabilities) & (probabilities > 0)

    def sets(self, probabilities: np.ndarray, folds: Sequence[np.ndarray] = ()) -> np.ndarray:
        """(rows, classes) bool. `folds` are the fold models' probabilities, if there are any."""
        if self.calibration is None:
            return np.zeros(probabilities.shape, dtype=bool)
        cross = self.calibration.method == "cross"
        sets = self.calibration.predictor.sets(folds if cross else probabilities)
        return sets if self.multi_label else sets & self.possible

    @abstractmethod
    def encode(self, labels: Sequence[Any]) -> Truth: ...

    @abstractmethod
    def decode(self, predictions: np.ndarray, probabilities: np.ndarray) -> list[Any]: ...

    @abstractmethod
    def conformal_predictor(
        self,
        probabilities: np.ndarray,
        truth: Truth,
        coverage: float,
        method: str,
        delta: float | None = None,
    ) -> Any: ...

    @abstractmethod
    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        """Predictions have the shape of `Truth.y`."""

    @abstractmethod
    def indicator(self, predictions: np.ndarray) -> np.ndarray:
        """Predictions or truths as (rows, classes) bool."""

    @abstractmethod
    def confidence(
        self, probabilities: np.ndarray, predictions: np.ndarray, scored: np.ndarray, nearest: Any
    ) -> np.ndarray:
        """P(the prediction is right). `scored` are the probabilities before any LLM."""

    @abstractmethod
    def reflecting(self, probabilities: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The nearest probabilities from which `predict` gives these predictions."""

    @abstractmethod
    def set_faults(self, sets: np.ndarray) -> dict[str, np.ndarray]:
        """Rows whose set calls for review, by reason."""

    def correct(self, predictions: np.ndarray, truth: Truth) -> np.ndarray:
        same = predictions == truth.y
        return (same.all(axis=1) if self.multi_label else same) & ~truth.unseen

    def covered(self, sets: np.ndarray, truth: Truth) -> np.ndarray:
        """Whether each set holds all of its row's true labels."""
        return ~(self.indicator(truth.y) & ~sets).any(axis=1) & ~truth.unseen

    def rare_rivals(
        self, sets: np.ndarray, predictions: np.ndarray, max_error: float
    ) -> np.ndarray:
        """Rows whose set holds a class so rare that a bound on the error could lose all of it."""
        return np.zeros(len(sets), dtype=bool)

    def doubts(
        self, sets: np.ndarray, predictions: np.ndarray, confidence: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Rows that the default rule sends to review, by reason, the gravest first."""
        if self.calibration is None:
            return {"no_set": np.ones(len(sets), dtype=bool)}
        return self.set_faults(sets) | {
            "ambiguous_set": (sets != self.indicator(predictions)).any(axis=1),
            "low_confidence": ~(confidence >= CONFIDENT),
        }
