"""What a class list says of its classes, as signals that need no labelled row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.data.class_list import Tree
from shortlist.scorers.base import Progress, State, Stored, Target, stored
from shortlist.scorers.hybrid import encoder as embedding
from shortlist.scorers.hybrid.encoder import SentenceEncoder
from shortlist.scorers.hybrid.ngrams import Index, Vocabulary, gather
from shortlist.scorers.hybrid.signals import Signals
from shortlist.scorers.words import name_as_words

_PER_VIEW = 4
_FEW_ROWS = 16


@dataclass
class Glossary(Stored):
    """One task's phrases (names and synonyms, class by class), descriptions and parents."""

    hashes: np.ndarray = stored("hashes")  # of those texts
    starts: np.ndarray = stored("starts")  # (classes + 1,) among the phrases
    vocabulary: Vocabulary = stored("vocabulary", Vocabulary)
    index: Index = stored("index", Index)
    embeddings: np.ndarray = stored("embeddings")  # of width 0 where there is no encoder
    richness: float = stored("richness")  # the share of classes with more than a name
    ancestors: csr_array | None = stored("ancestors")  # (classes, nodes)

    def __post_init__(self) -> None:
        self.embeddings = self.embeddings.astype(np.float32, copy=False)

    @classmethod
    def of(
        cls,
        target: Target,
        encoder: SentenceEncoder | None,
        earlier: Self | None,
        progress: Progress,
    ) -> Self:
        """What an `earlier` glossary has embedded is not embedded again."""
        names = list(map(name_as_words, target.names))
        phrases = [[name, *own] for name, own in zip(names, target.synonyms, strict=True)]
        texts = list(chain.from_iterable(phrases))
        for column in (target.descriptions, target.parents):
            texts += [text or name for text, name in zip(column, names, strict=True)]
        hashes = pd.util.hash_array(np.array(texts, dtype=object))
        starts = np.cumsum([0, *map(len, phrases)])
        if earlier and np.array_equal(hashes, earlier.hashes):
            return earlier
        embeddings = np.empty((len(texts), 0))
        if encoder:
            known = dict(zip(earlier.hashes, earlier.embeddings, strict=True)) if earlier else {}
            new = {key: text for key, text in zip(hashes, texts, strict=True) if key not in known}
            found = encoder.encode(list(new.values()), None, probed=np.arange(0), progress=progress)
            known.update(zip(new, found.embeddings, strict=True))
            embeddings = np.array([known[key] for key in hashes])
        vocabulary = Vocabulary.of(texts)
        index, tree = Index.of(texts, vocabulary), Tree.of(target.names, target.parents)
        rich = np.mean(list(map(any, zip(target.synonyms, target.descriptions, strict=True))))
        return cls(
            hashes, starts, vocabulary, index, embeddings, float(rich), tree and tree.members
        )

    def added_to(
        self, signals: Signals, sizes: np.ndarray, texts: Sequence[str], embeddings: np.ndarray
    ) -> Signals:
        """A phrase counts as a row while rows are few, or any class with a row would be ahead."""
        listed = gather(lambda rows: self._signals(texts[rows], embeddings[rows]), texts)
        fading = 1 + np.square(sizes / _FEW_ROWS, dtype=np.float32)
        nearest = np.maximum(signals.nearest, np.mean(listed[::_PER_VIEW], axis=0) / fading)
        return Signals(signals.ridge, nearest, signals.names, listed, self.richness, self.ancestors)

    def _signals(self, texts: Sequence[str], embeddings: np.ndarray) -> list[np.ndarray]:
        """For each view: the nearest phrase, their centroid, the description and the parent."""
        views = [self.index.cosines(self.vocabulary.terms(texts))]
        if embeddings.shape[1]:
            views.append(embedding.cosines(embeddings, self.embeddings))
        signals, starts, end = [], self.starts[:-1], self.starts[-1]
        for cosines, norms in zip(views, self._norms, strict=False):
            signals += [
                np.maximum.reduceat(cosines[:, :end], starts, axis=1),
                np.add.reduceat(cosines[:, :end], starts, axis=1) / norms,
                *np.hsplit(cosines[:, end:], 2),
            ]
        return signals

    @cached_property
    def _norms(self) -> list[np.ndarray]:
        """For each view, the length of the sum of each class's phrases."""
        end, shape = self.starts[-1], (len(self.starts) - 1, len(self.hashes))
        summing = csr_array((np.ones(end, np.float32), np.arange(end), self.starts), shape)
        squares = [(summing @ self.index.postings.T).power(2).sum(axis=1)]
        if self.embeddings.size:
            unit = np.square(self.embeddings[:end]).sum(axis=1).mean()
            squares.append(np.square(summing @ self.embeddings).sum(axis=1) / unit)
        return [np.sqrt(np.maximum(own, 1e-6)) for own in squares]

    def state(self) -> State:
        return super().state() | {"embeddings": self.embeddings.astype(np.float16)}
