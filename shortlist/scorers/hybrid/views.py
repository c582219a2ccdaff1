"""The two ways in which texts are compared: by their n-grams and by their embeddings."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shortlist.scorers.base import State, Target
from shortlist.scorers.hybrid import encoder
from shortlist.scorers.hybrid.ngrams import Index, Vectors, Vocabulary

_WORD_JOINTS = re.compile(r"_|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class View:
    """How the ridge regression treats one kind of cosine."""

    kernel: Callable[[np.ndarray], np.ndarray]
    penalty: float
    dtype: type  # of the product with the coefficients


def _quadratic(cosines: np.ndarray) -> np.ndarray:
    values = cosines + 1
    values *= cosines
    return values


def _exponential(cosines: np.ndarray) -> np.ndarray:
    values = np.exp(1.5 * cosines)
    values -= 1
    return values


# Embeddings have large cosines with most texts, so their sums need the wider type.
VIEWS = (View(_quadratic, 0.4, np.float32), View(_exponential, 0.5, np.float64))


@dataclass(frozen=True)
class Batch:
    ngrams: Vectors
    embeddings: np.ndarray | None


@dataclass(frozen=True)
class Reference:
    """Fixed texts that batches are compared with."""

    index: Index
    embeddings: np.ndarray | None

    @classmethod
    def of(
        cls, texts: Sequence[str], vocabulary: Vocabulary, embeddings: np.ndarray | None
    ) -> Self:
        return cls(Index.of(texts, vocabulary), _as(embeddings, np.float32))

    def cosines(self, batch: Batch) -> list[np.ndarray]:
        """One (batch, reference) array a view."""
        lexical = self.index.cosines(batch.ngrams)
        if batch.embeddings is None or self.embeddings is None:
            return [lexical]
        return [lexical, encoder.cosines(batch.embeddings, self.embeddings)]

    def likeness(self, batch: Batch) -> list[np.ndarray]:
        """The cosines, and how much of each reference text is contained in the batch's."""
        cosines = self.cosines(batch)
        return [
            np.minimum(cosines[0] * batch.ngrams.norms[:, None] / self.index.norms, 1),
            *cosines,
        ]

    def state(self) -> State:
        embeddings = _as(self.embeddings, np.float16)
        return {"index": vars(self.index), "embeddings": embeddings}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Index(**state["index"]), _as(state["embeddings"], np.float32))


def _as(embeddings: np.ndarray | None, dtype: type) -> np.ndarray | None:
    return None if embeddings is None else embeddings.astype(dtype)


def overall(cosines: Sequence[np.ndarray]) -> np.ndarray:
    return cosines[0] if len(cosines) == 1 else (cosines[0] + cosines[1]) / 2


def class_texts(target: Target) -> list[list[str]]:
    """The names as words and, if any class has a description, what describes each class."""
    names = [_WORD_JOINTS.sub(" ", name) for name in target.names]
    if not any(target.descriptions):
        return [names]
    return [names, [text or name for text, name in zip(target.descriptions, names, strict=True)]]
