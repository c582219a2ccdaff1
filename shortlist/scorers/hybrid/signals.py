"""What is known about each (text, class) pair of one task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np
from scipy.sparse import csr_array

from shortlist.scorers.base import Stored, stored


@dataclass(frozen=True)
class Signals:
    """Every array is (texts, classes) float32."""

    ridge: list[np.ndarray]  # one a view
    nearest: np.ndarray  # similarity to the class's closest example
    names: list[np.ndarray]  # likeness to the class's name and description
    listed: Sequence[np.ndarray] = ()  # to what a class list says of it
    richness: float = 0  # the share of its classes that have more than a name
    ancestors: csr_array | None = None  # (classes, nodes) of the list's tree

    @classmethod
    def of_columns(cls, parts: Sequence["Signals"], shares: np.ndarray) -> "Signals":
        """Side by side, and scaled so that the prior weights give each column its share.

        A class list's prior weights are for one set of signals, so there they are averaged.
        """
        if len(parts) == 1:
            return parts[0]

        def means(by_column: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
            found = []
            for arrays in zip_longest(*by_column):  # A part may lack the encoder's signals.
                kept = [n for n, array in enumerate(arrays) if array is not None]
                found.append(np.average([arrays[n] for n in kept], axis=0, weights=shares[kept]))
            return found

        [nearest] = means([p.nearest] for p in parts)
        if parts[0].listed:
            ridge, names = means(p.ridge for p in parts), means(p.names for p in parts)
            listed = means(p.listed for p in parts)
            return replace(parts[0], ridge=ridge, nearest=nearest, names=names, listed=listed)
        pairs, ridges = list(zip(parts, shares, strict=True)), sum(len(p.ridge) for p in parts)
        ridge = [own * (share * ridges / len(p.ridge)) for p, share in pairs for own in p.ridge]
        return cls(ridge, nearest, [own * share for p, share in pairs for own in p.names])

    def all(self) -> list[np.ndarray]:
        return [*self.ridge, self.nearest, *self.names, *self.listed]

    def prior_weights(self) -> np.ndarray:
        """What each signal is worth, in logits, before any held-out row is seen."""
        return np.array([*[8 / len(self.ridge)] * len(self.ridge), 1, *[1] * len(self.names)])

    def lowest_weights(self) -> np.ndarray:
        """No signal counts against a class, and the training labels always count."""
        # A list's signals overlap so much that one may have to offset another.
        names = [-np.inf if self.listed else 0] * (len(self.names) + len(self.listed))
        return np.array([*[0.25] * len(self.ridge), 0, *names])


@dataclass(frozen=True)
class Layout(Stored):
    """Where one task's classes stand among the columns that all tasks share."""

    ridge_start: int = stored("ridge_start")
    name_starts: list[int] = stored("name_starts")  # of the names and, if any, the descriptions
    members: np.ndarray = stored("members")  # landmarks, class by class
    member_starts: np.ndarray = stored("member_starts")  # (classes + 1,)

    @cached_property
    def _in_order(self) -> bool:
        return np.array_equal(self.members, np.arange(len(self.members)))

    def nearest(self, similarity: np.ndarray) -> np.ndarray:
        starts, present = self.member_starts[:-1], np.diff(self.member_starts) > 0
        if self._in_order:
            by_class = similarity[:, : len(self.members)]
        else:
            by_class = similarity.take(self.members, axis=1)
        if present.all():
            return np.maximum.reduceat(by_class, starts, axis=1)
        nearest = np.zeros((len(similarity), len(starts)), np.float32)
        nearest[:, present] = np.maximum.reduceat(by_class, starts[present], axis=1)
        return nearest

    def signals(
        self, ridge: Sequence[np.ndarray], nearest: np.ndarray, likeness: Sequence[np.ndarray]
    ) -> Signals:
        width = nearest.shape[1]
        return Signals(
            [scores[:, self.ridge_start : self.ridge_start + width] for scores in ridge],
            nearest,
            [array[:, start : start + width] for start in self.name_starts for array in likeness],
        )
