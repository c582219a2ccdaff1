"""Which unlabelled rows teach most: doubtful ones that stand for many other doubtful ones.

The most doubtful rows alone are often alike, or like nothing else. So a few hundred of them are
compared, and those that best cover the rest are taken (greedy facility location).
"""

from collections.abc import Callable, Sequence

import numpy as np

# Two arrays of row numbers to their similarities: about 0 for unrelated texts, 1 for equal ones.
Similarity = Callable[[np.ndarray, np.ndarray], np.ndarray]

_CANDIDATES = 600
_PICKS_AT_ONCE = 100
_DOUBTFUL_SHARE = 0.2
_LATEST_ANSWERS = 1_000
_SHARPNESS = 3  # an answer helps close neighbours far more than distant ones


def doubts(probabilities: Sequence[np.ndarray], multi_label: bool = False) -> np.ndarray:
    """From 0 to 1 for each row: how close its closest call is, averaged over the tasks."""
    margins = []
    for own in probabilities:
        if multi_label:
            margins.append(np.abs(2 * own - 1).min(axis=1))
        else:
            second, first = np.partition(own, -2, axis=1)[:, -2:].T
            margins.append(first - second)
    return 1 - np.mean(margins, axis=0)


def most_teaching(
    doubt: np.ndarray,
    count: int,
    similarity: Similarity,
    answered: Sequence[int] | np.ndarray = (),
    seed: int = 0,
) -> np.ndarray:
    """Up to `count` rows, the most useful first. None is among `answered`, or has a doubt of NaN.

    For each 100 rows chosen, `similarity` is called once, on at most 600 rows by 1,600.
    """
    rng, taken = np.random.default_rng(seed), np.asarray(answered, dtype=np.intp)
    is_open = ~np.isnan(doubt)
    is_open[taken] = False
    ranked = np.flatnonzero(is_open)[np.argsort(-doubt[is_open], kind="stable")]
    end = len(taken) + min(count, len(ranked))
    while len(taken) < end:
        # In a large file the very most doubtful rows are its oddities, so draw from a wider share.
        doubtful = max(_CANDIDATES, int(_DOUBTFUL_SHARE * len(ranked)))
        rows = ranked[np.sort(rng.permutation(min(doubtful, len(ranked)))[:_CANDIDATES])]
        others = np.concatenate([rows, taken[-_LATEST_ANSWERS:]])
        closeness = np.maximum(similarity(rows, others), 0, dtype=np.float32) ** _SHARPNESS
        picks = rows[_covering(closeness, doubt[rows], min(_PICKS_AT_ONCE, end - len(taken)))]
        taken, ranked = np.concatenate([taken, picks]), ranked[~np.isin(ranked, picks)]
    return taken[len(answered) :]


def _covering(closeness: np.ndarray, doubt: np.ndarray, count: int) -> list[int]:
    """The columns of `closeness` are its own rows, and then those that are answered."""
    among, covered = closeness[:, : len(doubt)], closeness[:, len(doubt) :].max(axis=1, initial=0)
    weights, picks = doubt.astype(np.float32), list[int]()
    for _ in range(count):
        gains = np.maximum(among - covered, 0) @ weights
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        covered = np.maximum(covered, among[picks[-1]])
    return picks
