"""The prompt strategies: from probabilities and sets to classes and shots."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from shortlist.conformal.single import ranked_members
from shortlist.errors import option_name, require_choice
from shortlist.options import PromptOptions
from shortlist.retrievers.shots import SHOTS_PER_CLASS, Shot, ShotIndex

# Shown where the set is empty, or the model has no sets.
FALLBACK_CLASSES = 5


@dataclass(frozen=True)
class Queries:
    """A scored batch, for one task."""

    texts: Sequence[str]
    probabilities: np.ndarray
    sets: np.ndarray
    similarity: np.ndarray  # (texts, pool): how good a shot each example is; -inf bars it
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


class Strategy:
    """Two shots for each class of the set. For a strategy of your own, override `classes`."""

    shortens = True  # a prompt that is too long may lose shots
    shows_set = True  # a prompt with fewer classes than the set counts as cut

    def classes(
        self, probabilities: np.ndarray, members: list[int], options: PromptOptions
    ) -> list[int]:
        """The classes to show for one text, likeliest first. `members` are those of its set."""
        return (members or likeliest(probabilities, FALLBACK_CLASSES))[: options.max_classes]

    def select(
        self, index: ShotIndex, queries: Queries, rows: list[int], options: PromptOptions
    ) -> list[Selection]:
        """The classes and shots for each of `rows`."""
        probabilities = queries.probabilities[rows]
        sets = zip(probabilities, ranked_members(probabilities, queries.sets[rows]), strict=True)
        return ranked_selections(index, queries, rows, [self.classes(*s, options) for s in sets])


class TopK(Strategy):
    shows_set = False

    def classes(
        self, probabilities: np.ndarray, members: list[int], options: PromptOptions
    ) -> list[int]:
        return likeliest(probabilities, options.top_k)


class AllClasses(Strategy):
    shortens = shows_set = False

    def select(
        self, index: ShotIndex, queries: Queries, rows: list[int], options: PromptOptions
    ) -> list[Selection]:
        return _shuffled(index, queries, rows, [None] * len(rows))


class Limit(Strategy):
    shows_set = False

    def select(
        self, index: ShotIndex, queries: Queries, rows: list[int], options: PromptOptions
    ) -> list[Selection]:
        counts = [len(conf.shots) for conf in super().select(index, queries, rows, options)]
        return _shuffled(index, queries, rows, counts)


class Nearest(Strategy):
    shows_set = False

    def select(
        self, index: ShotIndex, queries: Queries, rows: list[int], options: PromptOptions
    ) -> list[Selection]:
        count = options.top_k * SHOTS_PER_CLASS
        return [
            _unranked(index, queries, r, index.nearest(queries.similarity[r], count), options.top_k)
            for r in rows
        ]


STRATEGIES = {
    "conf": Strategy(),
    "all": AllClasses(),
    "limit": Limit(),
    "top-k": TopK(),
    "nearest": Nearest(),
    # These two put their own questions. Where a text's shots alone are wanted, they are conf's.
    "auto": Strategy(),
    "compact": Strategy(),
}


def make_strategy(spec: str | Strategy) -> Strategy:
    if isinstance(spec, Strategy):
        return spec
    require_choice(option_name("strategy"), spec, STRATEGIES)
    return STRATEGIES[spec]


def ranked_selections(
    index: ShotIndex, queries: Queries, rows: Sequence[int], shortlists: list[list[int]]
) -> list[Selection]:
    found = index.best(queries.similarity, rows, shortlists)
    return [Selection(*pair, True) for pair in zip(shortlists, found, strict=True)]


def likeliest(probabilities: np.ndarray, count: int) -> list[int]:
    ranked = np.argsort(-probabilities, kind="stable")[:count]
    return ranked[probabilities[ranked] > 0].tolist()


def _shuffled(
    index: ShotIndex, queries: Queries, rows: Sequence[int], counts: Sequence[int | None]
) -> list[Selection]:
    """The first `counts` of every class's shots, in shuffled rounds of one shot a class."""
    classes = range(queries.probabilities.shape[1])
    selections = []
    found = index.best(queries.similarity, rows, [classes] * len(rows))
    for row, examples, count in zip(rows, found, counts, strict=True):
        places = queries.generator(row).random((len(classes), SHOTS_PER_CLASS)).tolist()
        rounds = [
            (round_, places[class_][round_], shot)
            for class_, own in groupby(examples, key=itemgetter(1))
            for round_, shot in enumerate(own)
        ]
        shots = [shot for _, _, shot in sorted(rounds)]
        most = len(classes) if count is None else FALLBACK_CLASSES
        selections.append(_unranked(index, queries, row, shots[:count], most))
    return selections


def _unranked(
    index: ShotIndex, queries: Queries, row: int, shots: list[Shot], most: int
) -> Selection:
    """The shots' classes, and any of the `most` likeliest that is listed but has no example."""
    probabilities = queries.probabilities[row]
    bare = index.without_examples(likeliest(probabilities, most))
    classes = sorted(
        {*bare, *(class_ for _, class_ in shots)}, key=lambda c: (-probabilities[c], c)
    )
    return Selection(classes, shots, False)
