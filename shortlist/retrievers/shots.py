"""The best training examples of given classes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from shortlist.data.dataset import Origin

SHOTS_PER_CLASS = 2
# A shot is a training row and the class that it stands for.
Shot = tuple[int, int]


class ShotIndex:
    """One task's pool of examples. `similarity` arrays are (queries, pool); -inf bars an example.

    In a multi-label task, class 2·l holds the examples of label l and 2·l + 1 the others.
    """

    def __init__(
        self, pool: np.ndarray, y: np.ndarray, groups: np.ndarray, origins: np.ndarray
    ) -> None:
        self._pool, self._y, self._groups = pool, y[pool], groups[pool]
        self._origins = origins[pool]
        self._members: dict[int, np.ndarray] = {}

    def _members_of(self, class_: int) -> np.ndarray:
        if class_ not in self._members:
            y = self._y
            columns = np.flatnonzero(
                y == class_ if y.ndim == 1 else y[:, class_ // 2] != class_ % 2
            )
            # An LLM's row stands in only where no person's does, and the scorer's own never.
            origins = self._origins[columns]
            by_person = origins < Origin.LLM
            columns = columns[by_person if by_person.any() else origins == Origin.LLM]
            distinct = np.unique(self._groups[columns], return_index=True)[1]
            self._members[class_] = columns[np.sort(distinct)]
        return self._members[class_]

    @cached_property
    def allowed(self) -> np.ndarray:
        """(pool,) bool: the rows that can be shown as examples."""
        by_person = self._origins < Origin.LLM
        if self._y.ndim == 2:
            has_new_label = (self._y & ~self._y[by_person].any(axis=0)).any(axis=1)
            return by_person | ((self._origins == Origin.LLM) & has_new_label)
        stands_in = (self._origins == Origin.LLM) & ~np.isin(self._y, self._y[by_person])
        return (self._y >= 0) & (by_person | stands_in)

    def without_examples(self, classes: Sequence[int]) -> list[int]:
        return [class_ for class_ in classes if not len(self._members_of(class_))]

    def best(
        self, similarity: np.ndarray, rows: Sequence[int], wanted: Sequence[Sequence[int]]
    ) -> list[list[Shot]]:
        """For each of `rows`, the shots of its wanted classes: class by class, best first."""
        counts = np.array([len(classes) for classes in wanted], dtype=np.intp)
        classes = np.fromiter(chain.from_iterable(wanted), np.intp)
        starts = np.repeat(np.asarray(rows, dtype=np.intp), counts) * similarity.shape[1]
        distinct, numbers = np.unique(classes, return_inverse=True)
        members = [self._members_of(class_) for class_ in distinct.tolist()]
        # Classes of like size are searched together, padded to a power of two.
        widths = np.array([len(own) and 1 << (len(own) - 1).bit_length() for own in members])
        found = np.full((len(classes), SHOTS_PER_CLASS), -1)
        for width in set(widths.tolist()) - {0}:
            alike = np.flatnonzero(widths == width)
            table = np.full((len(alike), max(len(members[number]) for number in alike)), -1)
            for line, number in zip(table, alike, strict=True):
                line[: len(members[number])] = members[number]
            pairs = np.flatnonzero(widths[numbers] == width)
            columns = table[np.searchsorted(alike, numbers[pairs])]
            block, each = similarity.take(starts[pairs, None] + columns), np.arange(len(pairs))
            block[columns < 0] = -np.inf
            for place in range(SHOTS_PER_CLASS):
                best = each, block.argmax(axis=1)
                found[pairs, place] = np.where(block[best] > -np.inf, self._pool[columns[best]], -1)
                block[best] = -np.inf
        pairs = np.nonzero(found >= 0)[0]
        shots = list(zip(found[found >= 0].tolist(), classes[pairs].tolist(), strict=True))
        ends = np.searchsorted(pairs, np.cumsum(counts)).tolist()
        return [shots[start:end] for start, end in pairwise([0, *ends])]

    def nearest(self, similarity: np.ndarray, count: int) -> list[Shot]:
        """One query's best examples, whatever their class."""
        similarity = np.where(self.allowed, similarity, -np.inf)
        best = np.argsort(-similarity, kind="stable")[:count]
        best = best[similarity[best] > -np.inf]
        return list(zip(self._pool[best].tolist(), self._y[best].tolist(), strict=True))
