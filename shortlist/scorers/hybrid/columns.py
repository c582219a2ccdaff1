"""Each text column as evidence of its own, weighed for each task by what it tells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from shortlist.data.texts import cells, is_long
from shortlist.process import single_threaded_blas
from shortlist.scorers.base import EmbeddingCache, Progress, Stored, TrainingSet, stored
from shortlist.scorers.hybrid.encoder import Encoded, SentenceEncoder
from shortlist.scorers.hybrid.examples import Examples
from shortlist.scorers.hybrid.features import Features, Reference
from shortlist.scorers.hybrid.glossary import Glossary
from shortlist.scorers.hybrid.ngrams import gather
from shortlist.scorers.hybrid.signals import Signals
from shortlist.scorers.passages import Passages

# In standard errors of a correlation with the labels.
_CHANCE, _CERTAIN = 2, 4
_EXCERPT_CHARS = 600
_MANY_LONG = 0.25  # of a column's cells
_MOST_APART = 4  # further columns are read only among the others


@dataclass
class Columns(Stored):
    """Each column is read apart, a long one as an excerpt. Where that leaves something out, all
    are also read whole and joined. The encoder reads short columns apart, and long ones joined."""

    read: list[int] = stored("read")  # the columns that tell something, the most telling first
    features: list[Features] = stored("features", Features)  # for the first of those, then joined
    shares: np.ndarray = stored("shares")  # (tasks, features): how far each is trusted at first
    passages: list[Passages] = stored("passages", Passages)  # one a column; none in old models
    excerpt_chars: list[int] = stored("excerpt_chars")  # one a column

    def __post_init__(self) -> None:
        for features in self.features:
            features.encoder = features.encoder and self.encoder  # so that it is opened only once

    @property
    def encoder(self) -> SentenceEncoder | None:
        return next((own.encoder for own in self.features if own.encoder), None)

    @classmethod
    def fit(
        cls,
        data: TrainingSet,
        examples: Examples,
        encoder: SentenceEncoder | None,
        glossaries: Sequence[Glossary | None],
        progress: Progress,
    ) -> tuple[Self, list[Signals], np.ndarray]:
        """Also the signals of the held examples, each left out, and their top similarity."""
        passages = Passages.of_columns(data)
        rows = [cells(text, len(passages)) for text in examples.texts]
        columns = [[row[n] for row in rows] for n in range(len(passages))]
        long = [sum(map(is_long, column)) > _MANY_LONG * len(column) for column in columns]
        # A rare long text is cut down to the size of those that the scorer learns from.
        usual = [int(np.quantile([0, *map(len, column)], 0.98)) for column in columns]
        chars = [max(_EXCERPT_CHARS, 0 if many else n) for many, n in zip(long, usual, strict=True)]
        excerpts, wholes = zip(*map(_read, columns, passages, chars), strict=True)

        def fit(texts: list[str], embed: bool) -> _Fitted:
            own = replace(examples, texts=texts)
            found = Features.fit(
                own, data.targets, encoder if embed else None, data.cache, progress
            )
            return _Fitted(*found, _correlations(found[1], examples))

        fitted = [fit(texts, not many) for texts, many in zip(excerpts, long, strict=True)]
        read = _telling(np.array([each.scores for each in fitted]), excerpts)
        fitted = [fitted[column] for column in read[:_MOST_APART]]
        if (any_long := any(long[column] for column in read)) or len(read) > 1:
            fitted.append(fit(_joined([wholes[column] for column in read]), any_long))
        shares = np.column_stack([each.scores**2 + 1 for each in fitted]).astype(np.float32)
        shares /= shares.sum(axis=1, keepdims=True)
        self = cls(read, [each.features for each in fitted], shares, passages, chars)

        def nearest(rows: slice) -> list[np.ndarray]:
            similarity = self._similarity([each.left_out for each in fitted], rows, pools)
            similarity[examples.held[rows, None] == examples.of_rows[examples.pool]] = 0
            return [similarity.max(axis=1, initial=0)]

        first, pools = fitted[0], [features.pool for features in self.features]
        top = gather(nearest, first.left_out.texts)[0] if len(fitted) > 1 else first.nearest
        signals, left_out = [each.signals for each in fitted], [each.left_out for each in fitted]
        with single_threaded_blas:
            return self, self._together(signals, left_out, slice(None), glossaries), top

    def encode(self, texts: Sequence[str], cache: EmbeddingCache | None) -> list[Encoded]:
        columns: Sequence[Sequence[str]] = [texts]
        if self.passages:
            rows = [cells(text, len(self.passages)) for text in texts]
            found = [
                _read([row[n] for row in rows], self.passages[n], self.excerpt_chars[n])
                for n in self.read
            ]
            columns, wholes = zip(*found, strict=True)
            if len(self.features) > 1:
                columns = [*columns[: len(self.features) - 1], _joined(wholes)]
        return [own.encode(part, cache) for own, part in zip(self.features, columns, strict=True)]

    def signals(
        self,
        encoded: list[Encoded],
        rows: slice,
        glossaries: Sequence[Glossary | None],
        without: np.ndarray,
    ) -> tuple[list[Signals], np.ndarray]:
        """Each task's signals, and the similarity to the pool."""
        found = [
            own.signals(part, rows, without)
            for own, part in zip(self.features, encoded, strict=True)
        ]
        signals, similarities = zip(*found, strict=True)
        return self._together(signals, encoded, rows, glossaries), self._mean(
            similarities, encoded, rows
        )

    def similarity(self, encoded: list[Encoded], others: list[Encoded]) -> np.ndarray:
        references = list(map(Reference.of, others, [own.vocabulary for own in self.features]))
        texts = encoded[-1].texts
        return gather(lambda rows: [self._similarity(encoded, rows, references)], texts)[0]

    def _similarity(self, encoded: list[Encoded], rows: slice, to: list[Reference]) -> np.ndarray:
        parts = zip(self.features, encoded, to, strict=True)
        found = [own.similarity(part, rows, reference) for own, part, reference in parts]
        return self._mean(found, encoded, rows)

    def _mean(
        self, arrays: Sequence[np.ndarray], encoded: list[Encoded], rows: slice
    ) -> np.ndarray:
        """Two blank cells do not make two rows alike."""
        if len(arrays) == 1:
            return arrays[0]
        filled = np.array([[bool(text) for text in part.texts[rows]] for part in encoded], bool)
        weights = self.shares.mean(axis=0)[:, None] * filled
        weights /= np.maximum(sum(weights), 1e-6)
        return reduce(np.add, map(np.multiply, weights[..., None], arrays))

    def _together(
        self,
        by_column: Sequence[list[Signals]],
        encoded: list[Encoded],
        rows: slice,
        glossaries: Sequence[Glossary | None],
    ) -> list[Signals]:
        """One for each task."""
        together = []
        tasks = zip(self.shares, glossaries, self.features[0].layouts, *by_column, strict=True)
        for shares, glossary, layout, *parts in tasks:
            if glossary:
                sizes = np.diff(layout.member_starts)
                parts = [
                    glossary.added_to(part, sizes, own.texts[rows], own.embeddings[rows])
                    for part, own in zip(parts, encoded, strict=True)
                ]
            together.append(Signals.of_columns(parts, shares))
        return together


@dataclass(frozen=True)
class _Fitted:
    features: Features
    signals: list[Signals]
    nearest: np.ndarray
    left_out: Encoded
    scores: np.ndarray  # (tasks,) what `_correlations` gives


def _read(column: Sequence[str], passages: Passages, chars: int) -> tuple[list[str], list[str]]:
    pairs = [passages.read(cell, chars) for cell in column]
    return [excerpt for excerpt, _ in pairs], [whole for _, whole in pairs]


def _joined(columns: Sequence[list[str]]) -> list[str]:
    """Short cells first, so that a long one does not push them past what is read."""
    return ["\n".join(sorted(row, key=len)).strip() for row in zip(*columns, strict=True)]


def _correlations(signals: list[Signals], examples: Examples) -> np.ndarray:
    """For each task, that of the left-out ridge scores with the labels, in standard errors."""
    scores = np.zeros(len(signals))
    for task, own in enumerate(signals):
        if (rows := examples.labelled[task][examples.held]).any():
            truth = examples.labels[task][examples.held[rows]].toarray()
            found = sum(ridge[rows] - ridge[rows].mean(axis=0) for ridge in own.ridge)
            spread = np.linalg.norm(found) * np.linalg.norm(truth - truth.mean(axis=0))
            scores[task] = np.sqrt(len(truth)) * np.vdot(found, truth) / max(spread, 1e-6)
    return np.maximum(scores, 0)


def _telling(scores: np.ndarray, columns: Sequence[list[str]]) -> list[int]:
    """A column is left out only if others are sure to tell something. Their order never counts."""
    best = scores.max(axis=1)
    kept = np.flatnonzero((best > _CHANCE) | (best.max() < _CERTAIN)).tolist()
    return sorted(kept, key=lambda column: (-best[column], columns[column]))
