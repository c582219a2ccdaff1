"""A fitted model: the scorer, its tasks, and the rows behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shortlist.conformal.drift import DriftReference
from shortlist.model.hierarchy import Link
from shortlist.model.scoring import TrainedScorer
from shortlist.model.task import Task
from shortlist.retrievers.shots import ShotIndex
from shortlist.scorers.memo import shared_memo

BATCH_ROWS = 512


@dataclass(frozen=True)
class Rows:
    """Labelled texts."""

    texts: list[str]
    labels: dict[str, list[Any]]  # by task

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Rows":
        labels = {task: [column[row] for row in rows] for task, column in self.labels.items()}
        return Rows([self.texts[row] for row in rows], labels)

    def __add__(self, other: "Rows") -> "Rows":
        labels = {task: column + other.labels[task] for task, column in self.labels.items()}
        return Rows(self.texts + other.texts, labels)

    def usable(self) -> np.ndarray:
        """The rows with a text and at least one label."""
        return np.flatnonzero(
            [
                bool(text) and any(label is not None for label in labels)
                for text, *labels in zip(self.texts, *self.labels.values(), strict=True)
            ]
        )


@dataclass(frozen=True)
class Scored:
    """A batch after the scorer and conformal prediction. The lists have an array a task."""

    probabilities: list[np.ndarray]
    sets: list[np.ndarray]
    similarity: np.ndarray
    nearest: np.ndarray


@dataclass(frozen=True)
class Model:
    scorer: TrainedScorer
    fold_scorers: list[TrainedScorer]  # for cross-conformal sets
    tasks: list[Task]
    links: list[Link]
    texts: list[str]  # the training rows
    row_numbers: np.ndarray  # of each in the user's data, counted from 1; corrections follow on
    groups: np.ndarray
    calibration_rows: Rows
    text_columns: list[str]
    unfamiliar_below: float  # a text whose nearest example is less similar fits no known class
    familiarity: DriftReference  # of that similarity
    seed: int
    fingerprint: str  # of what was learnt from the training rows
    report: dict[str, Any]

    @cached_property
    def shot_indexes(self) -> list[ShotIndex]:
        return [ShotIndex(self.pool, task.y, self.groups) for task in self.tasks]

    @property
    def pool(self) -> np.ndarray:
        return self.scorer.scorer.pool

    def score(self, texts: Sequence[str]) -> Scored:
        """Score at most `BATCH_ROWS` texts, none of them blank."""
        with shared_memo(bool(self.fold_scorers)):
            scores = self.scorer.score(texts)
            folds = [scorer.score(texts).probabilities for scorer in self.fold_scorers]
        sets = [
            task.sets(scores.probabilities[number], [fold[number] for fold in folds])
            for number, task in enumerate(self.tasks)
        ]
        return Scored(scores.probabilities, sets, scores.similarity, scores.similarity.max(axis=1))


def batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    return (texts[start : start + BATCH_ROWS] for start in range(0, len(texts), BATCH_ROWS))
