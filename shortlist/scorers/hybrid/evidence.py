"""Texts to the signals of every task: the part of the scorer that holds the training texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
from scipy.sparse import hstack

from shortlist.process import single_threaded_blas
from shortlist.scorers.base import Progress, State, Target
from shortlist.scorers.hybrid import encoder as embedding
from shortlist.scorers.hybrid.encoder import SentenceEncoder
from shortlist.scorers.hybrid.examples import Examples
from shortlist.scorers.hybrid.ngrams import Vocabulary
from shortlist.scorers.hybrid.ridge import Ridge, noise_factor, solve
from shortlist.scorers.hybrid.signals import Layout, Signals
from shortlist.scorers.hybrid.threads import gather
from shortlist.scorers.hybrid.views import VIEWS, Batch, Reference, View, class_texts, overall

# Example numbers to a new array of their cosines with the pool.
Cosines = Callable[[np.ndarray], np.ndarray]

_PROGRESS_TEXTS = 1024
_MOST_KEPT_COSINES = 125_000_000  # half a gigabyte
# Ranking texts for one label wants smoother scores than the least squared error gives.
_MULTI_LABEL_SMOOTHING = 3


@dataclass(frozen=True)
class Encoded:
    """Texts with what the encoder, if there is one, made of them."""

    texts: Sequence[str]
    embeddings: np.ndarray | None = None
    name_matches: np.ndarray | None = None  # (texts, names): the closest token's cosine

    @classmethod
    def of(
        cls, texts: Sequence[str], encoder: SentenceEncoder | None, names: Reference | None = None
    ) -> Self:
        if encoder is None:
            return cls(texts)
        return cls(texts, *encoder.encode(texts, names.embeddings if names else None))

    def batch(self, rows: slice, vocabulary: Vocabulary) -> Batch:
        embeddings = None if self.embeddings is None else self.embeddings[rows]
        return Batch(vocabulary.vectors(self.texts[rows]), embeddings)

    def reference(self, vocabulary: Vocabulary) -> Reference:
        return Reference.of(self.texts, vocabulary, self.embeddings)

    def take(self, rows: np.ndarray) -> "Encoded":
        embeddings = None if self.embeddings is None else self.embeddings[rows]
        return Encoded([self.texts[row] for row in rows], embeddings)


@dataclass
class Evidence:
    encoder: SentenceEncoder | None
    vocabulary: Vocabulary
    pool: Reference
    names: Reference
    layouts: list[Layout]
    ridges: list[Ridge]  # one a view

    @classmethod
    def fit(
        cls,
        examples: Examples,
        targets: Sequence[Target],
        held: np.ndarray,
        encoder: SentenceEncoder | None,
        progress: Progress,
    ) -> tuple[Self, list[Signals], np.ndarray]:
        """Also the signals of the `held` examples, each left out, and their top similarity."""
        vocabulary = Vocabulary.of(examples.texts)
        name_texts, layouts = _lay_out(examples, targets)
        names = Encoded.of(name_texts, encoder).reference(vocabulary)
        encoded, left_out = _encode(examples.texts, held, encoder, names, progress)
        in_pool = examples.of_rows[examples.pool]
        pool = encoded.take(in_pool).reference(vocabulary)
        self = cls(encoder, vocabulary, pool, names, layouts, [])

        progress("Fitting", 0, 1)
        to_pool, ridge_scores = self._example_cosines(encoded), []
        for number, (view, cosines) in enumerate(zip(VIEWS, to_pool, strict=False), 1):
            ridge_scores.append(self._fit_ridge(view, cosines, examples, targets, held))
            progress("Fitting", number, len(to_pool))

        def compare(rows: slice) -> list[np.ndarray]:
            likeness = self._likeness(left_out.batch(rows, vocabulary), left_out, rows)
            similarity = overall([cosines(held[rows]) for cosines in to_pool])
            similarity[held[rows, None] == in_pool] = 0
            by_class = [layout.nearest(similarity) for layout in layouts]
            return [similarity.max(axis=1), *by_class, *likeness]

        with single_threaded_blas:
            nearest, *arrays = gather(compare, left_out.texts)
        by_class, likeness = arrays[: len(layouts)], arrays[len(layouts) :]
        signals = [
            layout.signals(ridge_scores, own, likeness)
            for layout, own in zip(layouts, by_class, strict=True)
        ]
        return self, signals, nearest

    def signals(self, encoded: Encoded, rows: slice) -> tuple[list[Signals], np.ndarray]:
        """Each task's signals, and the similarity to the pool."""
        batch = encoded.batch(rows, self.vocabulary)
        cosines, likeness = self.pool.cosines(batch), self._likeness(batch, encoded, rows)
        ridge_scores = [
            ridge.scores(view.kernel(values[:, : len(ridge.coefficients)]))
            for view, ridge, values in zip(VIEWS, self.ridges, cosines, strict=False)
        ]
        similarity = overall(cosines)
        return [
            layout.signals(ridge_scores, layout.nearest(similarity), likeness)
            for layout in self.layouts
        ], similarity

    def _likeness(self, batch: Batch, encoded: Encoded, rows: slice) -> list[np.ndarray]:
        matches = [] if encoded.name_matches is None else [encoded.name_matches[rows]]
        return self.names.likeness(batch) + matches

    def _example_cosines(self, examples: Encoded) -> list[Cosines]:
        """One a view. Fitting needs each row twice or more, so n-grams' are kept where they fit."""

        def lexical(rows: np.ndarray) -> np.ndarray:
            texts, vectors = examples.take(rows).texts, self.vocabulary.vectors
            return gather(lambda part: [self.pool.index.cosines(vectors(texts[part]))], texts)[0]

        count, views = len(examples.texts), list[Cosines]([lexical])
        if count * len(self.pool.index.norms) <= _MOST_KEPT_COSINES:
            views = [lexical(np.arange(count)).__getitem__]
        own, pool = examples.embeddings, self.pool.embeddings
        if own is not None and pool is not None:
            views.append(lambda rows: embedding.cosines(own[rows], pool))
        return views

    def _fit_ridge(
        self,
        view: View,
        cosines: Cosines,
        examples: Examples,
        targets: Sequence[Target],
        held: np.ndarray,
    ) -> np.ndarray:
        """Adds one view's ridge, and gives its left-out scores."""
        n_landmarks = examples.n_landmarks

        def kernel(rows: np.ndarray) -> np.ndarray:
            return view.kernel(cosines(rows)[:, :n_landmarks])

        # Tasks that are labelled on the same examples share one solve.
        patterns: dict[tuple[bytes, bool], list[int]] = {}
        for task, labelled in enumerate(examples.labelled):
            patterns.setdefault((labelled.tobytes(), targets[task].multi_label), []).append(task)
        widths = [labels.shape[1] for labels in examples.labels]
        task_of_column = np.repeat(np.arange(len(widths)), widths)
        coefficients = np.empty((n_landmarks, sum(widths)), np.float32)
        scores = np.empty((len(held), sum(widths)), np.float32)
        for (_, multi_label), tasks in patterns.items():
            labels = hstack([examples.labels[task] for task in tasks], format="csr")
            columns, labelled = np.isin(task_of_column, tasks), examples.labelled[tasks[0]]
            penalty = view.penalty
            if factor := noise_factor(kernel, labels, labelled[:n_landmarks], penalty):
                penalty *= factor * (_MULTI_LABEL_SMOOTHING if multi_label else 1)
            coefficients[:, columns], scores[:, columns] = solve(
                kernel, n_landmarks, labels, labelled, held, penalty
            )
        self.ridges.append(Ridge.of(coefficients, view.dtype))
        return scores

    def state(self) -> State:
        return {
            "encoder": self.encoder and self.encoder.state(),
            "vocabulary": vars(self.vocabulary),
            "pool": self.pool.state(),
            "names": self.names.state(),
            "layouts": [layout.state() for layout in self.layouts],
            "ridges": [ridge.state() for ridge in self.ridges],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        ridges = zip(state["ridges"], VIEWS, strict=False)
        return cls(
            state["encoder"] and SentenceEncoder.from_state(state["encoder"]),
            Vocabulary(**state["vocabulary"]),
            Reference.from_state(state["pool"]),
            Reference.from_state(state["names"]),
            [Layout(**layout) for layout in state["layouts"]],
            [Ridge.from_state(ridge, view.dtype) for ridge, view in ridges],
        )


def _lay_out(examples: Examples, targets: Sequence[Target]) -> tuple[list[str], list[Layout]]:
    """All tasks' names and descriptions in one list, and where each task finds its columns."""
    texts: list[str] = []
    layouts = []
    ridge_starts = accumulate((len(target.names) for target in targets), initial=0)
    for target, labels, ridge_start in zip(targets, examples.labels, ridge_starts, strict=False):
        starts = []
        for own in class_texts(target):
            starts.append(len(texts))
            texts += own
        layouts.append(Layout.of(ridge_start, starts, labels[: examples.n_landmarks]))
    return texts, layouts


def _encode(
    texts: list[str],
    held: np.ndarray,
    encoder: SentenceEncoder | None,
    names: Reference,
    progress: Progress,
) -> tuple[Encoded, Encoded]:
    """All examples, and the held ones, which alone need their matches with the names."""
    held_texts = [texts[example] for example in held]
    if encoder is None:
        return Encoded(texts), Encoded(held_texts)
    order = np.concatenate([held, np.setdiff1d(np.arange(len(texts)), held)])
    parts = []
    for start in range(0, len(texts), _PROGRESS_TEXTS):
        progress("Encoding", start, len(texts))
        block = [texts[example] for example in order[start : start + _PROGRESS_TEXTS]]
        parts.append(encoder.encode(block, names.embeddings if start < len(held) else None))
    progress("Encoding", len(texts), len(texts))
    embeddings = np.concatenate([vectors for vectors, _ in parts])
    matches = np.concatenate([matches for _, matches in parts if matches.size])
    return (
        Encoded(texts, embeddings[np.argsort(order)]),
        Encoded(held_texts, embeddings[: len(held)], matches[: len(held)]),
    )
