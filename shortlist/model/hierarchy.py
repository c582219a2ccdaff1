"""Label columns of which one determines another, such as a product and its category."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse

_MIN_REPEATS = 20
# The share of a fine class's repeat rows that may be filed under another coarse class.
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Link:
    fine: int  # task numbers
    coarse: int
    pairs: sparse.csr_array  # (fine classes, coarse classes): training rows

    def holds(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        return self.pairs[predictions[self.fine], predictions[self.coarse]] > 0


def find_links(ys: Sequence[np.ndarray], class_counts: Sequence[int]) -> list[Link]:
    """Coarsest first."""
    links = []
    for fine, coarse in permutations(range(len(ys)), 2):
        both = (ys[fine] >= 0) & (ys[coarse] >= 0)
        if (class_counts[fine], fine) < (class_counts[coarse], coarse) or not both.any():
            continue
        pairs = sparse.csr_array(
            (np.ones(both.sum(), dtype=np.int32), (ys[fine][both], ys[coarse][both])),
            shape=(class_counts[fine], class_counts[coarse]),
        )
        # A class's first row agrees with itself, so only later rows are evidence.
        repeats = both.sum() - np.count_nonzero(pairs.sum(axis=1))
        strays = both.sum() - pairs.max(axis=1).sum()
        by_chance = 1 - pairs.sum(axis=0).max() / both.sum()
        if repeats * by_chance >= _MIN_REPEATS and strays <= _TOLERANCE * repeats * by_chance:
            links.append(Link(fine, coarse, pairs))
    return sorted(links, key=lambda link: (class_counts[link.coarse], class_counts[link.fine]))


def reconcile(
    links: Sequence[Link], probabilities: Sequence[np.ndarray], predictions: Sequence[np.ndarray]
) -> None:
    """Change `predictions`, in place, to pairs that training saw.

    Of two labels in conflict, the one whose replacement loses less probability gives way.
    """
    for link in links:
        fine, coarse = predictions[link.fine], predictions[link.coarse]
        rows = np.flatnonzero(~link.holds(predictions))
        if not len(rows):
            continue
        each = np.arange(len(rows))
        p_fine, p_coarse = probabilities[link.fine][rows], probabilities[link.coarse][rows]
        children = np.where(link.pairs.T.tocsr()[coarse[rows]].toarray() > 0, p_fine, -np.inf)
        parents = np.where(link.pairs[fine[rows]].toarray() > 0, p_coarse, -np.inf)
        fine_loss = p_fine[each, fine[rows]] - children.max(axis=1)
        coarse_loss = p_coarse[each, coarse[rows]] - parents.max(axis=1)
        move_fine = np.isfinite(fine_loss) & (fine_loss <= coarse_loss)
        move_coarse = coarse_loss < fine_loss
        fine[rows[move_fine]] = children.argmax(axis=1)[move_fine]
        coarse[rows[move_coarse]] = parents.argmax(axis=1)[move_coarse]
