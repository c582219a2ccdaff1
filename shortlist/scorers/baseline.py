"""What the baseline scorers share: calibration, the pool of shots and similarity."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from shortlist.scorers.base import (
    HeldOut,
    Progress,
    Scorer,
    Scores,
    State,
    TrainingSet,
    no_progress,
)
from shortlist.scorers.calibration import Calibration, fit_calibration
from shortlist.scorers.similarity import WordIndex, choose_pool, count_words

# Held-out row numbers, and their (rows, classes) logits for each task.
HeldOutLogits = tuple[np.ndarray, list[np.ndarray]]


class BaselineScorer(Scorer):
    """A scorer made from anything that gives logits: -inf for a class with no example."""

    @abstractmethod
    def _train(self, data: TrainingSet, progress: Progress) -> HeldOutLogits: ...

    @abstractmethod
    def _logits(self, texts: Sequence[str]) -> list[np.ndarray]: ...

    @abstractmethod
    def _model_state(self) -> State: ...

    @classmethod
    @abstractmethod
    def _from_model_state(cls, state: State) -> Self: ...

    def _calibrate(self, logits: np.ndarray, y: np.ndarray) -> Calibration:
        return fit_calibration(logits, y)

    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut:
        rows, logits = self._train(data, progress)
        self._calibrations = [
            self._calibrate(task_logits, target.y[rows])
            for task_logits, target in zip(logits, data.targets, strict=True)
        ]
        self.pool = choose_pool([target.y for target in data.targets], data.seed)
        self._index = WordIndex(count_words([data.texts[row] for row in self.pool]))
        nearest = self._index.nearest(
            [data.texts[row] for row in rows], data.groups[rows], data.groups[self.pool]
        )
        order = np.argsort(rows)
        probabilities = [task[order] for task in self._probabilities(logits)]
        return HeldOut(rows[order], probabilities, nearest[order])

    def score(self, texts: Sequence[str]) -> Scores:
        return Scores(self._probabilities(self._logits(texts)), self._index.to_pool(texts))

    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        return self._index.between(texts, others)

    def state(self) -> State:
        return {
            "model": self._model_state(),
            "calibrations": [dict(vars(calibration)) for calibration in self._calibrations],
            "pool": self.pool,
            "pool_counts": self._index.pool_counts,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        scorer = cls._from_model_state(state["model"])
        scorer._calibrations = [Calibration(**fields) for fields in state["calibrations"]]
        scorer.pool = state["pool"]
        scorer._index = WordIndex(state["pool_counts"])
        return scorer

    def _probabilities(self, logits: list[np.ndarray]) -> list[np.ndarray]:
        return [
            calibration.probabilities(task_logits)
            for calibration, task_logits in zip(self._calibrations, logits, strict=True)
        ]
