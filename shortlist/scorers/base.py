"""What every scorer takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

# Nested dicts and lists of JSON values, numeric arrays, CSR matrices and bytes.
State = dict[str, Any]
# Called with the name of a step, the units done and the units in all.
Progress = Callable[[str, int, int], None]
# A server's embeddings: a model's name and texts, to one vector a text.
Embed = Callable[[str, Sequence[str]], np.ndarray]

_LANDMARKS, _WIDTH = 1_000, 384  # of the Nyström approximation that gives any scorer vectors


def no_progress(step: str, done: int, total: int) -> None:
    """The default: report nothing."""


class EmbeddingCache:
    """An encoder's work, for scorers that see the same texts. A copy or a pickle of it is empty.

    It holds the latest batch, and the first texts up to `max_bytes`: folds come back to all
    texts alike, so making room for new ones would gain nothing.
    """

    def __init__(self, max_bytes: int = 128_000_000) -> None:
        self._max_bytes = self._room = max_bytes
        self._first: dict[Hashable, np.ndarray] = {}
        self._latest: dict[Hashable, np.ndarray] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self._max_bytes,)

    def get(self, key: Hashable) -> np.ndarray | None:
        return self._first.get(key, self._latest.get(key))

    def keep(self, batch: dict[Hashable, np.ndarray]) -> None:
        self._latest = batch
        for key, array in batch.items():
            if array.nbytes <= self._room and key not in self._first:
                self._first[key] = array
                self._room -= array.nbytes


@dataclass(frozen=True)
class Target:
    """One task's classes and training labels."""

    names: tuple[str, ...]
    descriptions: tuple[str, ...]  # one a class; "" where there is none
    y: np.ndarray  # (rows,) class numbers, -1 if unlabelled; multi-label: (rows, classes) bool
    # For a closed list, each class's synonyms and parent. Every class is then possible.
    synonyms: Sequence[Sequence[str]] = ()
    parents: Sequence[str] = ()

    @property
    def listed(self) -> bool:
        return bool(self.parents)

    @property
    def multi_label(self) -> bool:
        return self.y.ndim == 2

    def labelled(self) -> np.ndarray:
        return np.ones(len(self.y), bool) if self.multi_label else self.y >= 0

    def indicator(self) -> csr_array:
        """(rows, classes) bool."""
        if self.multi_label:
            return csr_array(self.y)
        rows, shape = np.flatnonzero(self.y >= 0), (len(self.y), len(self.names))
        return csr_array((np.ones(len(rows), bool), (rows, self.y[rows])), shape)

    def sizes(self) -> np.ndarray:
        """The rows of each class."""
        if self.multi_label:
            return (self.y == 1).sum(axis=0)
        return np.bincount(self.y[self.y >= 0], minlength=len(self.names))


@dataclass(frozen=True)
class TrainingSet:
    texts: Sequence[str]
    targets: Sequence[Target]
    groups: np.ndarray  # (rows,) duplicates share a number, and are left out together
    seed: int = 0
    # (rows,) bool, or None for all. The other rows train, but no setting is fitted on them.
    tunes: np.ndarray | None = None
    cache: EmbeddingCache | None = None
    earlier: "Scorer | None" = None  # fitted on the same tasks; its work may be used again
    server: Embed | None = None
    origins: np.ndarray | None = None  # (rows,) of the labels, or None if all are people's
    coverage: float = 0  # the highest level that was asked for by number

    def tuning_rows(self) -> np.ndarray:
        return np.arange(len(self.texts)) if self.tunes is None else np.flatnonzero(self.tunes)

    def take(self, rows: np.ndarray) -> "TrainingSet":
        texts, tunes = [self.texts[row] for row in rows], np.isin(rows, self.tuning_rows())
        targets = [replace(target, y=target.y[rows]) for target in self.targets]
        origins = None if self.origins is None else self.origins[rows]
        own = replace(self, texts=texts, targets=targets, groups=self.groups[rows])
        return replace(own, tunes=tunes, origins=origins)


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

    rows: np.ndarray  # (m,) positions in the training set: all that tune, or a uniform sample
    probabilities: list[np.ndarray]  # one (m, classes) array a task
    nearest: np.ndarray  # (m,) similarity to the closest pool row that is no duplicate


class Scorer(ABC):
    """Texts to calibrated class probabilities, for several tasks at once.

    `score` and `similarity` may be called from several threads, and a fitted scorer pickles.
    """

    kind: ClassVar[str] = ""  # names a built-in class in a model file
    reads_lists: ClassVar[bool] = False  # whether it can score a listed class that has no row
    pool: np.ndarray  # the training rows that can be shots; at least one a class
    passages: Sequence[Any] = ()  # a `Passages` for each text column, to shorten prompts with
    notes: Sequence[str] = ()  # what `fit` chose, for the report
    warnings: Sequence[str] = ()
    cache: EmbeddingCache | None = None  # from `fit`; loaded scorers can be given one to share

    @abstractmethod
    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut: ...

    @abstractmethod
    def score(self, texts: Sequence[str]) -> Scores:
        """Score a batch of at most a few thousand texts, none of them blank."""

    @abstractmethod
    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        """(texts, others), on the scale of `Scores.similarity`."""

    def pool_similarity(self, texts: Sequence[str]) -> np.ndarray:
        """`Scores.similarity` as a doubtful text gets it. Training texts never seem doubtful."""
        return self.score(texts).similarity

    def vectors(self, texts: Sequence[str], progress: Progress = no_progress) -> np.ndarray:
        """(texts, width): the more alike two of these texts, the larger their vectors' cosine."""
        landmarks = [texts[row] for row in range(0, len(texts), 1 + len(texts) // _LANDMARKS)]
        values, axes = np.linalg.eigh(self.similarity(landmarks, landmarks))
        kept = values > max(1e-6, values[-_WIDTH:][0] - 1e-6)
        return self.similarity(texts, landmarks) @ (axes[:, kept] / np.sqrt(values[kept]))

    def connect(self, server: Embed) -> None:  # noqa: B027
        """Give a loaded scorer the server of its encoder, if it needs one."""

    def state(self) -> State:
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: State) -> Self:
        raise NotImplementedError


def stored(key: str, part: Any = None, *, default: Any = MISSING) -> Any:
    """A field of a `Stored`. `key` is its name in model files, and so never changes.

    `part` is its class, if that has a state of its own. Files that lack it give the `default`.
    """
    return field(default=default, metadata={"key": key, "part": part})


class Stored:
    """A dataclass whose state is its `stored` fields."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def state(self) -> State:
        state = {}
        for each in fields(self):
            value, part = getattr(self, each.name), each.metadata["part"]
            state[each.metadata["key"]] = _apply(part.state, value) if part else value
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        values = []
        for each in fields(cls):
            key, part = each.metadata["key"], each.metadata["part"]
            value = state[key] if each.default is MISSING else state.get(key, each.default)
            values.append(_apply(part.from_state, value) if part else value)
        return cls(*values)


def _apply(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_apply(function, item) for item in value]
    return None if value is None else function(value)
