"""Texts to the signals of every task, from their n-grams and their embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import hstack

from shortlist.process import single_threaded_blas
from shortlist.scorers.base import EmbeddingCache, Progress, State, Stored, Target, stored
from shortlist.scorers.hybrid import encoder as embedding
from shortlist.scorers.hybrid.encoder import Encoded, SentenceEncoder
from shortlist.scorers.hybrid.examples import Examples
from shortlist.scorers.hybrid.ngrams import Index, Terms, Vocabulary, gather
from shortlist.scorers.hybrid.ridge import Ridge, noise_factor, solve
from shortlist.scorers.hybrid.signals import Layout, Signals
from shortlist.scorers.words import name_as_words

# Example numbers to a new array of their cosines with the pool.
Cosines = Callable[[np.ndarray], np.ndarray]

_MOST_KEPT_COSINES = 125_000_000  # half a gigabyte
# Ranking texts for one label wants smoother scores than the least squared error gives.
_MULTI_LABEL_SMOOTHING = 3


class View(NamedTuple):
    """How the ridge regression treats one kind of cosine."""

    kernel: Callable[[np.ndarray], np.ndarray]
    penalty: float
    dtype: type  # of the product with the coefficients


_VIEWS = (
    View(lambda cosines: (cosines + 1) * cosines, 0.4, np.float32),
    # Embeddings have large cosines with most texts, so their sums need the wider type.
    View(lambda cosines: np.exp(1.5 * cosines) - 1, 0.5, np.float64),
)


@dataclass
class Reference(Stored):
    """Fixed texts that batches are compared with."""

    index: Index = stored("index", Index)
    embeddings: np.ndarray = stored("embeddings")  # of width 0 where there is no encoder

    def __post_init__(self) -> None:
        self.embeddings = np.asarray([] if self.embeddings is None else self.embeddings, np.float32)

    @classmethod
    def of(cls, encoded: Encoded, vocabulary: Vocabulary) -> Self:
        return cls(Index.of(encoded.texts, vocabulary), encoded.embeddings)

    def cosines(self, terms: Terms, embeddings: np.ndarray) -> list[np.ndarray]:
        """One (batch, reference) array a view."""
        dense = [embedding.cosines(embeddings, self.embeddings)] if embeddings.shape[1] else []
        return [self.index.cosines(terms), *dense]

    def state(self) -> State:
        return super().state() | {"embeddings": self.embeddings.astype(np.float16)}


@dataclass
class Features(Stored):
    """The part of the scorer that holds the training texts."""

    encoder: SentenceEncoder | None = stored("encoder", SentenceEncoder)
    vocabulary: Vocabulary = stored("vocabulary", Vocabulary)
    pool: Reference = stored("pool", Reference)
    names: Reference = stored("names", Reference)
    layouts: list[Layout] = stored("layouts", Layout)
    ridges: list[Ridge] = stored("ridges", Ridge)  # one a view

    def __post_init__(self) -> None:
        for ridge, view in zip(self.ridges, _VIEWS, strict=False):
            ridge.coefficients = ridge.coefficients.astype(view.dtype, copy=False)

    @classmethod
    def fit(
        cls,
        examples: Examples,
        targets: Sequence[Target],
        encoder: SentenceEncoder | None,
        cache: EmbeddingCache | None,
        progress: Progress,
    ) -> tuple[Self, list[Signals], np.ndarray, Encoded]:
        """Also the held examples' signals, each left out, their top similarity and themselves."""
        vocabulary, held = Vocabulary.of(examples.texts), examples.held
        encode = encoder.encode if encoder else Encoded.without_encoder
        name_texts, layouts = _lay_out(examples, targets)
        names = Reference.of(encode(name_texts, cache), vocabulary)
        encoded = encode(examples.texts, cache, names.embeddings, held, progress)
        left_out = replace(encoded.take(held), matches=encoded.matches)
        in_pool = examples.of_rows[examples.pool]
        pool = Reference.of(encoded.take(in_pool), vocabulary)
        self = cls(encoder, vocabulary, pool, names, layouts, [])

        progress("Fitting", 0, 1)
        to_pool, ridge_scores = self._example_cosines(encoded), []
        for number, (view, cosines) in enumerate(zip(_VIEWS, to_pool, strict=False), 1):
            ridge_scores.append(self._fit_ridge(view, cosines, examples, targets))
            progress("Fitting", number, len(to_pool))

        def compare(rows: slice) -> list[np.ndarray]:
            likeness = self._likeness(vocabulary.terms(left_out.texts[rows]), left_out, rows)
            similarity = _mean([cosines(held[rows]) for cosines in to_pool])
            similarity[held[rows, None] == in_pool] = 0
            by_class = [layout.nearest(similarity) for layout in layouts]
            return [similarity.max(axis=1, initial=0), *by_class, *likeness]

        with single_threaded_blas:
            nearest, *arrays = gather(compare, left_out.texts)
        signals = [
            layout.signals(ridge_scores, by_class, arrays[len(layouts) :])
            for layout, by_class in zip(layouts, arrays, strict=False)
        ]
        return self, signals, nearest, left_out

    def encode(self, texts: Sequence[str], cache: EmbeddingCache | None) -> Encoded:
        encode = self.encoder.encode if self.encoder else Encoded.without_encoder
        return encode(texts, cache, self.names.embeddings)

    def signals(
        self, encoded: Encoded, rows: slice, without: np.ndarray
    ) -> tuple[list[Signals], np.ndarray]:
        """Each task's signals, and the similarity to the pool.

        `without` has for each of the rows its own landmark, if that is to be left out, or else -1.
        """
        terms = self.vocabulary.terms(encoded.texts[rows])
        cosines = self.pool.cosines(terms, encoded.embeddings[rows])
        ridge_scores = [
            ridge.scores(view.kernel(values[:, : len(ridge.coefficients)]))
            for view, ridge, values in zip(_VIEWS, self.ridges, cosines, strict=False)
        ]
        similarity, likeness = _mean(cosines), self._likeness(terms, encoded, rows)
        if len(own := np.flatnonzero(without >= 0)):
            similarity[own, without[own]] = 0
            for ridge, scores in zip(self.ridges, ridge_scores, strict=True):
                scores[own] -= ridge.own_scores(without[own])
        return [
            layout.signals(ridge_scores, layout.nearest(similarity), likeness)
            for layout in self.layouts
        ], similarity

    def similarity(self, encoded: Encoded, rows: slice, others: Reference) -> np.ndarray:
        terms = self.vocabulary.terms(encoded.texts[rows])
        return _mean(others.cosines(terms, encoded.embeddings[rows]))

    def _likeness(self, terms: Terms, encoded: Encoded, rows: slice) -> list[np.ndarray]:
        """How much of each name is in the text, their cosines, and the closest token's."""
        cosines = self.names.cosines(terms, encoded.embeddings[rows])
        contained = np.minimum(cosines[0] * terms.norms[:, None] / self.names.index.norms, 1)
        return [contained, *cosines, *([encoded.matches[rows]] if self.encoder else [])]

    def _example_cosines(self, examples: Encoded) -> list[Cosines]:
        """One a view. Fitting needs each row twice or more, so n-grams' are kept where they fit."""

        def lexical(rows: np.ndarray) -> np.ndarray:
            texts, terms = examples.take(rows).texts, self.vocabulary.terms
            return gather(lambda part: [self.pool.index.cosines(terms(texts[part]))], texts)[0]

        count, views = len(examples.texts), list[Cosines]([lexical])
        if count * len(self.pool.index.norms) <= _MOST_KEPT_COSINES:
            views = [lexical(np.arange(count)).__getitem__]
        if self.encoder:
            own, pool = examples.embeddings, self.pool.embeddings
            views.append(lambda rows: embedding.cosines(own[rows], pool))
        return views

    def _fit_ridge(
        self, view: View, cosines: Cosines, examples: Examples, targets: Sequence[Target]
    ) -> np.ndarray:
        """Adds one view's ridge, and gives its left-out scores."""
        n_landmarks, held = examples.n_landmarks, examples.held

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
        own_parts = np.empty((n_landmarks, len(patterns)), np.float32)
        solves = np.empty(sum(widths), np.int32)
        for number, ((_, multi_label), tasks) in enumerate(patterns.items()):
            labels = hstack([examples.labels[task] for task in tasks], format="csr")
            columns, labelled = np.isin(task_of_column, tasks), examples.labelled[tasks[0]]
            penalty, tuning = view.penalty, (labelled & examples.tunes)[:n_landmarks]
            if factor := noise_factor(kernel, labels, tuning, penalty):
                penalty *= factor * (_MULTI_LABEL_SMOOTHING if multi_label else 1)
            coefficients[:, columns], scores[:, columns], own_parts[:, number] = solve(
                kernel, n_landmarks, labels, labelled, held, penalty
            )
            solves[columns] = number
        self.ridges.append(Ridge.of(coefficients, view.dtype, own_parts, solves))
        return scores


def _mean(cosines: Sequence[np.ndarray]) -> np.ndarray:
    return cosines[0] if len(cosines) == 1 else (cosines[0] + cosines[1]) / 2


def _lay_out(examples: Examples, targets: Sequence[Target]) -> tuple[list[str], list[Layout]]:
    """All tasks' names and descriptions in one list, and where each task finds its columns."""
    texts: list[str] = []
    layouts, ridge_start = [], 0
    for target, labels in zip(targets, examples.labels, strict=True):
        names, starts = list(map(name_as_words, target.names)), [len(texts)]
        texts += names
        if any(target.descriptions) and not target.listed:  # a glossary has those of a list
            starts.append(len(texts))
            texts += [text or name for text, name in zip(target.descriptions, names, strict=True)]
        by_class = labels[: examples.n_landmarks].tocsc()
        layouts.append(Layout(ridge_start, starts, by_class.indices, by_class.indptr))
        ridge_start += len(names)
    return texts, layouts
