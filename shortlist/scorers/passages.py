"""The passages of a long text that matter, for the scorer, the shots and the prompt.

A passage is about a sentence. It is rated by how much its words told about the training labels,
wherever it stands. Boilerplate, which many rows share and which tells nothing, is set aside.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from math import fsum
from typing import Self
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array, hstack

from shortlist.data.texts import Text, cells, is_long, passages_of
from shortlist.scorers.base import Stored, Target, TrainingSet, stored
from shortlist.scorers.words import name_as_words, words

GAP = " … "

_DIGITS = re.compile(r"\d+")
_FOLDS = 5
_LEARNING_CHARS = 10_000_000
_PRIOR_ROWS = 3
_BOILERPLATE_ROWS, _BOILERPLATE_SHARE = 5, 0.02
_TELLS_NOTHING = 0.1
_COST_OF_A_TERM = 4  # nats. Among thousands of terms, some seem to tell by chance
_PRIOR_WORDS = 10
_IN_A_NAME = 0.05  # what a word of one class's name tells, before any row shows it
_NEAR_THE_BEST = 0.3  # of its rating, for a passage to be in an excerpt


@dataclass
class Passages(Stored):
    """Each text is rated by the weights of its own fold, which no long text of that fold shaped.

    So a training row's passages are not chosen by its label, and it passes for a new text.
    """

    terms: list[str] = stored("terms")  # words, and passages that many rows share
    weights: np.ndarray = stored("weights")  # (folds, terms): the share of the labels each tells

    @classmethod
    def of_columns(cls, data: TrainingSet) -> list[Self]:
        count = max((len(text.cells) for text in data.texts if isinstance(text, Text)), default=1)
        rows = [cells(text, count) for text in data.texts]
        return [cls.fit([row[n] for row in rows], data.targets, data.seed) for n in range(count)]

    @classmethod
    def fit(cls, texts: Sequence[str], targets: Sequence[Target], seed: int) -> Self:
        order = np.random.default_rng(seed).permutation(len(texts))
        rows = order[np.cumsum([len(texts[row]) for row in order]) < _LEARNING_CHARS]
        documents, folds, shared = [], [], []
        for text in (texts[row] for row in rows):
            passages = _split(text) if is_long(text) else {}
            documents.append(set(chain(*passages.values()) if passages else words(text)))
            folds.append(_fold(documents[-1]) if passages else -1)
            shared.append(set(map(_key, passages.values())))
        least = max(_BOILERPLATE_ROWS, _BOILERPLATE_SHARE * sum(map(bool, shared)))
        names = [[set(words(name_as_words(name))) for name in target.names] for target in targets]
        terms = sorted({*_in_many(documents, 2), *_in_many(shared, least), *chain(*chain(*names))})
        columns = {term: column for column, term in enumerate(terms)}
        found = _incidence(map(set.union, documents, shared), columns)
        weights = np.zeros((_FOLDS if any(shared) else 1, len(terms)))
        for target, own_names in zip(targets, names, strict=True):
            labels, in_names = _classes(target, rows), _incidence(own_names, columns)
            in_names.resize((labels.shape[1], len(terms)))
            for fold in range(len(weights)):
                kept = np.flatnonzero(np.array(folds) != fold)
                weights[fold] += _information(found[kept], labels[kept], in_names) / len(targets)
            in_classes = in_names.sum(axis=0)
            weights += _IN_A_NAME * (in_classes > 0) / np.maximum(in_classes, 1) / len(targets)
        return cls(terms, weights.astype(np.float16))

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.terms)}

    def read(self, text: str, chars: int) -> tuple[str, str]:
        """An excerpt of up to `chars` characters, and all but the boilerplate.

        Both have the best passage first, for a reader that stops early. Short texts are unchanged.
        """
        if not is_long(text):
            return text, text
        ratings = self.ratings(text)
        ranked = sorted(ratings, key=ratings.__getitem__, reverse=True)
        if len(whole := "\n".join(ranked)) <= chars:
            return whole, whole
        least = _NEAR_THE_BEST * ratings[ranked[0]]
        return "\n".join(own for own in ranked if ratings[own] >= least)[:chars], whole

    def ratings(self, text: str) -> dict[str, float]:
        """The distinct passages that are no boilerplate, in order, with what each tells a word."""
        passages, columns = _split(text), self._columns
        weights = self.weights[_fold(chain(*passages.values())) % len(self.weights)]
        ratings, boilerplate = dict[str, float](), dict[str, float]()
        for passage, found in passages.items():
            told = fsum(weights[columns[word]] for word in set(found) if word in columns)
            shared = columns.get(_key(found))
            idle = shared is not None and weights[shared] < _TELLS_NOTHING
            (boilerplate if idle else ratings)[passage] = told / (len(found) + _PRIOR_WORDS)
        return ratings or boilerplate


def shortened(text: str, chars: int, columns: Sequence[Passages]) -> str:
    """The best passages that fit in `chars` characters, in the text's own order.

    Cells that fit whole, such as a title, come before the passages of longer ones.
    """
    if len(text) <= chars:
        return text
    columns = columns or [Passages([], np.zeros((_FOLDS, 0)))]
    own = cells(text, len(columns))
    if own[0] is text:  # It did not come in columns, so the one that knows most words rates it.
        own, columns = (text,), [max(columns, key=lambda column: len(column.terms))]
    ratings = {}
    for number, (cell, column) in enumerate(zip(own, columns, strict=True)):
        rated = {cell: np.inf} if len(cell) <= chars / 2 else column.ratings(cell)
        ratings.update({(number, passage): rating for passage, rating in rated.items() if passage})
    kept, room = set[tuple[int, str]](), chars + len(GAP)
    for key in sorted(ratings, key=ratings.__getitem__, reverse=True):
        if not kept or len(key[1]) + len(GAP) <= room:
            kept.add(key)
            room -= len(key[1]) + len(GAP)
    by_cell = groupby(filter(kept.__contains__, ratings), key=lambda key: key[0])
    return "\n".join(GAP.join(passage for _, passage in keys) for _, keys in by_cell)[:chars]


def _split(text: str) -> dict[str, list[str]]:
    """The distinct passages, each with its words."""
    return {passage: words(passage) for passage in passages_of(text)}


def _key(passage: list[str]) -> str:
    """The same whatever its dates and numbers, and unlike any word."""
    return " " + _DIGITS.sub("0", " ".join(passage))


def _fold(found: Iterable[str]) -> int:
    return crc32(" ".join(sorted(set(found))).encode(errors="replace")) % _FOLDS


def _in_many(documents: Iterable[set[str]], least: float) -> list[str]:
    return [term for term, rows in Counter(chain(*documents)).items() if rows >= least]


def _incidence(documents: Iterable[set[str]], columns: dict[str, int]) -> csr_array:
    found = [[columns[term] for term in document if term in columns] for document in documents]
    starts = np.cumsum([0, *map(len, found)])
    entries = np.ones(starts[-1]), np.fromiter(chain(*found), int), starts
    return csr_array(entries, (len(found), len(columns)))


def _classes(target: Target, rows: np.ndarray) -> csr_array:
    """(rows, classes). Having none of a multi-label task's labels is one more class."""
    labels = target.indicator()[rows].astype(float)
    if target.multi_label:
        return hstack([labels, csr_array(labels.sum(axis=1)[:, None] == 0)], format="csr")
    return labels


def _information(found: csr_array, labels: csr_array, in_names: csr_array) -> np.ndarray:
    """How well each term foretells the label of a row that has it, from the other rows that do.

    0 is no better than the classes' sizes, and 1 is about certain. A class's name counts as a row.
    """
    shares = (labels.sum(axis=0) + 1) / (labels.sum() + labels.shape[1])
    counts = (found.T @ labels + in_names.T).tocoo()
    totals, share = counts.sum(axis=1), shares[counts.col]
    foretold = (counts.data - 1 + _PRIOR_ROWS * share) / (totals[counts.row] - 1 + _PRIOR_ROWS)
    gain = np.bincount(counts.row, counts.data * np.log(foretold / share), len(totals))
    return (
        np.maximum(gain - _COST_OF_A_TERM, 0)
        / (totals + _PRIOR_ROWS)
        / max(-shares @ np.log(shares), 0.1)
    )
