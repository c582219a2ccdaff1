"""The prompt strategies: from probabilities and sets to classes and shots."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np

from shortlist.options import PromptOptions
from shortlist.retrievers.shots import SHOTS_PER_CLASS, Shot, ShotIndex

# Shown where the set is empty, or the model has no sets.
FALLBACK_CLASSES = 5
STRATEGIES = ("conf", "all", "limit", "top-k", "nearest")


@dataclass(frozen=True)
class Queries:
    """A scored batch, for one task."""

    texts: Sequence[str]
    probabilities: np.ndarray
    sets: np.ndarray
    merit: np.ndarray  # (texts, pool): how good a shot each example is
    seed: int = 0

    def generator(self, row: int) -> np.random.Generator:
        return text_generator(self.texts[row], self.seed)


@dataclass(frozen=True, slots=True)
class Selection:
    classes: list[int]  # likeliest first
    shots: list[Shot]
    ranked: bool  # whether the shots follow `classes`


def text_generator(text: str, seed: int) -> np.random.Generator:
    """Chance that depends on the text, and not on the rows beside it."""
    return np.random.default_rng([seed, zlib.crc32(text.encode())])


def ranked_members(probabilities: np.ndarray, sets: np.ndarray) -> list[list[int]]:
    """Each row's set, likeliest first."""
    rows, columns = np.nonzero(sets)
    ranked = columns[np.lexsort((-probabilities[rows, columns], rows))].tolist()
    ends = np.cumsum(np.bincount(rows, minlength=len(sets))).tolist()
    return [ranked[start:end] for start, end in pairwise([0, *ends])]


def select(
    index: ShotIndex, queries: Queries, rows: Sequence[int], settings: PromptOptions
) -> list[Selection]:
    """The classes and shots for each of `rows`."""
    if settings.strategy == "nearest":
        count = settings.top_k * SHOTS_PER_CLASS
        nearest = [index.nearest(queries.merit[row], count) for row in rows]
        return [_unranked(queries, row, shots) for row, shots in zip(rows, nearest, strict=True)]
    if settings.strategy == "top-k":
        shortlists = [_likeliest(queries.probabilities[row], settings.top_k) for row in rows]
        return ranked_selections(index, queries, rows, shortlists)
    if settings.strategy == "all":
        return _shuffled(index, queries, rows, [None] * len(rows))
    members = ranked_members(queries.probabilities[rows], queries.sets[rows])
    shortlists = [
        (classes or _likeliest(queries.probabilities[row], FALLBACK_CLASSES))[
            : settings.max_classes
        ]
        for row, classes in zip(rows, members, strict=True)
    ]
    conf = ranked_selections(index, queries, rows, shortlists)
    if settings.strategy == "limit":
        return _shuffled(index, queries, rows, [len(selection.shots) for selection in conf])
    return conf


def ranked_selections(
    index: ShotIndex, queries: Queries, rows: Sequence[int], shortlists: list[list[int]]
) -> list[Selection]:
    found = index.best(queries.merit, rows, shortlists)
    return [Selection(*pair, True) for pair in zip(shortlists, found, strict=True)]


def _likeliest(probabilities: np.ndarray, count: int) -> list[int]:
    ranked = np.argsort(-probabilities, kind="stable")[:count]
    return ranked[probabilities[ranked] > 0].tolist()


def _shuffled(
    index: ShotIndex, queries: Queries, rows: Sequence[int], counts: Sequence[int | None]
) -> list[Selection]:
    """The first `counts` of every class's shots, in shuffled rounds of one shot a class."""
    classes = range(queries.probabilities.shape[1])
    selections = []
    found = index.best(queries.merit, rows, [classes] * len(rows))
    for row, examples, count in zip(rows, found, counts, strict=True):
        places = queries.generator(row).random((len(classes), SHOTS_PER_CLASS)).tolist()
        rounds = [
            (round_, places[class_][round_], shot)
            for class_, own in groupby(examples, key=itemgetter(1))
            for round_, shot in enumerate(own)
        ]
        shots = [shot for _, _, shot in sorted(rounds)]
        selections.append(_unranked(queries, row, shots[:count]))
    return selections


def _unranked(queries: Queries, row: int, shots: list[Shot]) -> Selection:
    probabilities = queries.probabilities[row]
    classes = sorted({class_ for _, class_ in shots}, key=lambda c: (-probabilities[c], c))
    return Selection(classes, shots, False)
