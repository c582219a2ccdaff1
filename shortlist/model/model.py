"""A fitted model: the scorer, its tasks, and the rows behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.conformal.drift import DriftReference
from shortlist.data.corrections import KnownTexts
from shortlist.data.dataset import Dataset
from shortlist.data.links import Link
from shortlist.model.report import Report
from shortlist.model.scoring import TrainedScorer
from shortlist.model.task import CalibrationScores, Task
from shortlist.options import FitOptions

if TYPE_CHECKING:
    from shortlist.evidence import Evidence

BATCH_ROWS = 512


@dataclass(frozen=True)
class Scored:
    """A batch after the scorer and conformal prediction. The lists have an array a task."""

    texts: Sequence[str]
    blank: np.ndarray
    probabilities: list[np.ndarray]
    sets: list[np.ndarray]
    known: list[np.ndarray]  # a person has labelled this very text
    similarity: np.ndarray  # (texts, pool)
    nearest: np.ndarray


@dataclass(frozen=True)
class Model:
    options: FitOptions
    scorer: TrainedScorer
    fold_scorers: list[TrainedScorer]  # for cross-conformal sets
    tasks: list[Task]
    links: list[Link]
    texts: list[str]  # the training rows; each task has their labels
    row_numbers: np.ndarray  # of each in the user's data, counted from 1; corrections follow on
    origins: np.ndarray
    groups: np.ndarray
    calibration_rows: Dataset
    known: KnownTexts
    unfamiliar_below: float  # a text whose nearest example is less similar fits no known class
    familiarity: DriftReference  # of that similarity
    fingerprint: str  # of what was learnt from the training rows
    report: Report
    prompt_options: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, dict[str, Any]] = field(default_factory=dict)  # of LLMs, by `weight_key`
    calibration_scores: CalibrationScores | None = None  # kept once found, but never saved

    @property
    def seed(self) -> int:
        return self.options.random_state

    @property
    def pool(self) -> np.ndarray:
        return self.scorer.scorer.pool

    @property
    def text_columns(self) -> list[str]:
        return self.calibration_rows.text_columns

    @property
    def label_columns(self) -> list[str]:
        return self.calibration_rows.label_columns

    @cached_property
    def evidence(self) -> list["Evidence"]:
        from shortlist.evidence import Evidence

        return [Evidence.fit(self.texts, task.y, len(task.classes)) for task in self.tasks]

    def training_rows(self) -> Dataset:
        return replace(
            self.calibration_rows,
            texts=self.texts,
            labels={task.name: task.decode(task.y, task.y.astype(float)) for task in self.tasks},
            ids=self.row_numbers,
            origins=self.origins,
            dates=None,
        )

    def rows(self, X: Any, y: Any, dates: Any = None) -> Dataset:
        """Labelled rows, under this model's task and column names."""
        classes = {task.name: task.classes for task in self.tasks}
        return self.calibration_rows.like(X, y, dates, classes)

    def score(self, texts: Sequence[str], look_up: bool = True) -> Scored:
        """Score at most `BATCH_ROWS` texts. With `look_up`, a person's label for one stands."""
        blank = np.array([not text for text in texts], dtype=bool)
        filled, count = [text or "?" for text in texts] or ["?"], len(texts)
        scores = self.scorer.score(filled)
        folds = [scorer.score(filled).probabilities for scorer in self.fold_scorers]
        probabilities, sets, known = [array[:count] for array in scores.probabilities], [], []
        found = self.known.find(texts) if look_up else {}
        for number, (task, own) in enumerate(zip(self.tasks, probabilities, strict=True)):
            sets.append(task.sets(own, [fold[number][:count] for fold in folds]) & ~blank[:, None])
            known.append(np.zeros(count, dtype=bool))
            if labels := found.get(number):
                rows = list(labels)
                own[rows] = true = task.indicator(task.encode(list(labels.values())).y)
                sets[-1][rows], known[-1][rows] = true & (task.calibration is not None), True
        similarity = scores.similarity[:count]
        nearest = similarity.max(axis=1, initial=0)
        return Scored(texts, blank, probabilities, sets, known, similarity, nearest)


def batches(texts: Sequence[str], size: int = BATCH_ROWS) -> Iterator[Sequence[str]]:
    """At least one, so that no texts still give an empty result."""
    return (texts[start : start + size] for start in range(0, max(1, len(texts)), size))
