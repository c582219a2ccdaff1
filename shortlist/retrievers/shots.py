"""The best training examples of given classes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

SHOTS_PER_CLASS = 2
# A shot is a training row and the class that it stands for.
Shot = tuple[int, int]


class ShotIndex:
    """One task's pool of examples. `merit` arrays are (queries, pool); -inf bars an example.

    In a multi-label task, class 2·l holds the examples of label l and 2·l + 1 the others.
    """

    def __init__(self, pool: np.ndarray, y: np.ndarray, groups: np.ndarray) -> None:
        self._pool, self._y, self._groups = pool, y[pool], groups[pool]
        self._members: dict[int, np.ndarray] = {}

    def _members_of(self, class_: int) -> np.ndarray:
        if class_ not in self._members:
            y = self._y
            columns = np.flatnonzero(
                y == class_ if y.ndim == 1 else y[:, class_ // 2] != class_ % 2
            )
            distinct = np.unique(self._groups[columns], return_index=True)[1]
            self._members[class_] = columns[np.sort(distinct)]
        return self._members[class_]

    def best(
        self, merit: np.ndarray, rows: Sequence[int], wanted: Sequence[Sequence[int]]
    ) -> list[dict[int, list[int]]]:
        """For each of `rows`, each wanted class's training rows, best first."""
        askers: dict[int, list[int]] = defaultdict(list)
        for position, classes in enumerate(wanted):
            for class_ in classes:
                askers[class_].append(position)
        found: list[dict[int, list[int]]] = [{class_: [] for class_ in row} for row in wanted]
        query_rows = np.asarray(rows, dtype=np.intp)
        for class_, positions in askers.items():
            members = self._members_of(class_)
            starts = query_rows[positions, None] * merit.shape[1]
            block, each = merit.take(starts + members), np.arange(len(positions))
            for _ in range(min(SHOTS_PER_CLASS, len(members))):
                best = block.argmax(axis=1)
                shots = np.where(block[each, best] > -np.inf, self._pool[members[best]], -1)
                block[each, best] = -np.inf
                for position, shot in zip(positions, shots.tolist(), strict=True):
                    if shot >= 0:
                        found[position][class_].append(shot)
        return found

    def nearest(self, merit: np.ndarray, count: int) -> list[Shot]:
        """One query's best examples, whatever their class."""
        merit = np.where(self._y >= 0, merit, -np.inf)
        best = np.argsort(-merit, kind="stable")[:count]
        best = best[merit[best] > -np.inf]
        return list(zip(self._pool[best].tolist(), self._y[best].tolist(), strict=True))
