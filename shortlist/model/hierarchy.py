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
    links: Sequence[Link],
    probabilities: Sequence[np.ndarray],
    predictions: Sequence[np.ndarray],
    from_llm: Sequence[np.ndarray],
) -> None:
    """Change `predictions`, in place, to pairs that training saw.

    The fine label gives way, since the scorer has weighed it into the coarse one already. It
    stands only where an LLM's reply has made it the likelier of the two.
    """
    for link in links:
        rows = np.flatnonzero(~link.holds(predictions))
        fine, coarse = predictions[link.fine], predictions[link.coarse]
        p_fine, p_coarse = probabilities[link.fine], probabilities[link.coarse]
        stands = from_llm[link.fine][rows] & (
            p_fine[rows, fine[rows]] > p_coarse[rows, coarse[rows]]
        )
        _move(coarse, p_coarse, rows[stands], link.pairs[fine[rows[stands]]])
        _move(fine, p_fine, rows[~stands], link.pairs.T.tocsr()[coarse[rows[~stands]]])


def _move(
    predictions: np.ndarray, probabilities: np.ndarray, rows: np.ndarray, seen: sparse.csr_array
) -> None:
    """Give each of `rows` the likeliest class that was `seen` with its other label."""
    allowed = seen.toarray() > 0
    best = np.where(allowed, probabilities[rows], -1).argmax(axis=1)
    predictions[rows] = np.where(allowed.any(axis=1), best, predictions[rows])
