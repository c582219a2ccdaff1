"""What every scorer takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

# Nested dicts and lists of JSON values, numeric arrays, CSR matrices and bytes.
State = dict[str, Any]
# Called with the name of a step, the units done and the units in all.
Progress = Callable[[str, int, int], None]


def no_progress(step: str, done: int, total: int) -> None:
    """The default: report nothing."""


@dataclass(frozen=True)
class Target:
    """One task's classes and training labels."""

    names: tuple[str, ...]
    descriptions: tuple[str, ...]  # one a class; "" where there is none
    y: np.ndarray  # (rows,) class numbers, -1 if unlabelled; multi-label: (rows, classes) bool

    @property
    def multi_label(self) -> bool:
        return self.y.ndim == 2


@dataclass(frozen=True)
class TrainingSet:
    texts: Sequence[str]
    targets: Sequence[Target]
    groups: np.ndarray  # (rows,) duplicates share a number, and are left out together
    seed: int = 0


@dataclass(frozen=True)
class Scores:
    """A batch's scores. No row's values depend on the other rows."""

    # One (batch, classes) array a task. Single-label rows sum to 1.
    probabilities: list[np.ndarray]
    # (batch, len(scorer.pool)) float32, about 0 for unrelated texts and 1 for equal ones.
    similarity: np.ndarray


@dataclass(frozen=True)
class HeldOut:
    """Training rows scored as if they and their duplicates had not been trained on.

    A class left with no example gets probability 0, as an unseen label would.
    """

    rows: np.ndarray  # (m,) positions in the training set: all, or a uniform sample
    probabilities: list[np.ndarray]  # one (m, classes) array a task
    nearest: np.ndarray  # (m,) similarity to the closest pool row that is no duplicate


class Scorer(ABC):
    """Texts to calibrated class probabilities, for several tasks at once.

    `score` and `similarity` may be called from several threads, and a fitted scorer pickles.
    """

    kind: ClassVar[str]  # names the class in a model file
    pool: np.ndarray  # the training rows that can be shots; at least one a class

    @abstractmethod
    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut: ...

    @abstractmethod
    def score(self, texts: Sequence[str]) -> Scores:
        """Score a batch of at most a few thousand texts, none of them blank."""

    @abstractmethod
    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        """(texts, others), on the scale of `Scores.similarity`."""

    @abstractmethod
    def state(self) -> State: ...

    @classmethod
    @abstractmethod
    def from_state(cls, state: State) -> Self: ...
