"""Label columns of which one determines another, such as a product and its category."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse

_MIN_REPEATS = 20
# The share of a fine class's repeat rows that may be filed under another coarse class.
_TOLERANCE = 0.03
# A scorer has weighed the fine label into its coarse one already, and has settled close calls there
# in favour of rare classes. So its coarse label gives way only to a pair this many times as likely.
_COARSE_HEAD_START = 10


@dataclass(frozen=True)
class Link:
    fine: int  # task numbers
    coarse: int
    pairs: sparse.csr_array  # (fine classes, coarse classes): training rows

    def holds(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        return self.pairs[predictions[self.fine], predictions[self.coarse]] > 0

    def best_partners(self, coarse: np.ndarray) -> np.ndarray:
        """(rows, fine classes): the highest of `coarse` among the classes seen with each."""
        best = np.zeros((len(coarse), self.pairs.shape[0]), dtype=coarse.dtype)
        paired = np.flatnonzero(np.diff(self.pairs.indptr))
        best[:, paired] = np.maximum.reduceat(
            coarse[:, self.pairs.indices], self.pairs.indptr[paired], axis=1
        )
        return best


def find_links(ys: Sequence[np.ndarray], class_counts: Sequence[int]) -> list[Link]:
    """Coarsest first. Each text should be among the rows once, since a copy agrees with itself."""
    links = []
    for fine, coarse in permutations(range(len(ys)), 2):
        both = (ys[fine] >= 0) & (ys[coarse] >= 0)
        if (class_counts[fine], fine) < (class_counts[coarse], coarse) or not both.any():
            continue
        pairs = count_pairs(ys[fine], ys[coarse], (class_counts[fine], class_counts[coarse]))
        # A class's first row agrees with itself, so only later rows are evidence.
        repeats = both.sum() - np.count_nonzero(pairs.sum(axis=1))
        strays = both.sum() - pairs.max(axis=1).sum()
        by_chance = 1 - pairs.sum(axis=0).max() / both.sum()
        if repeats * by_chance >= _MIN_REPEATS and strays <= _TOLERANCE * repeats * by_chance:
            links.append(Link(fine, coarse, pairs))
    return sorted(links, key=lambda link: (class_counts[link.coarse], class_counts[link.fine]))


def count_pairs(fine: np.ndarray, coarse: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    both = (fine >= 0) & (coarse >= 0)
    ones = np.ones(both.sum(), dtype=np.int32)
    return sparse.csr_array((ones, (fine[both], coarse[both])), shape=shape)


def likeliest_pairs(
    links: Sequence[Link], probabilities: Sequence[np.ndarray], from_scorer: np.ndarray
) -> list[np.ndarray]:
    """Each task's class, chosen so that linked ones form the likeliest pair that training saw.

    Where the probabilities allow no such pair, each task keeps its own likeliest class.
    `from_scorer` marks the rows whose probabilities no LLM has changed.
    """
    scores = [array.astype(np.float64) for array in probabilities]
    for coarse in {link.coarse for link in links}:
        scores[coarse][from_scorer, scores[coarse][from_scorer].argmax(1)] *= _COARSE_HEAD_START
    finest_first = sorted(
        {link.fine for link in links}, key=lambda task: (-scores[task].shape[1], -task)
    )
    for fine in finest_first:
        own = [link for link in links if link.fine == fine]
        partners = np.prod([link.best_partners(scores[link.coarse]) for link in own], axis=0)
        joint = scores[fine] * partners
        rows = np.flatnonzero(joint.any(axis=1))
        chosen = joint[rows].argmax(axis=1)
        _settle(scores[fine], rows, chosen)
        for link in own:
            seen = link.pairs[chosen].toarray() > 0
            _settle(scores[link.coarse], rows, (scores[link.coarse][rows] * seen).argmax(axis=1))
    return [array.argmax(axis=1) for array in scores]


def _settle(scores: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> None:
    scores[rows] = 0
    scores[rows, classes] = 1
