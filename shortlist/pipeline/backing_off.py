"""Answer with a label's nearest ancestor that is sure enough, where the label itself is not.

A row's ladder has a rung for its label, and then one for each ancestor.
"""

import numpy as np

from shortlist.data.class_list import Tree
from shortlist.model.task import Truth

_LAST = 1e-3


def ladder(
    tree: Tree, probabilities: np.ndarray, predictions: np.ndarray, confidence: np.ndarray
) -> np.ndarray:
    """(rows, rungs): the probability that each rung is right. It never falls going up."""
    ancestors = np.take_along_axis(probabilities @ tree.members, tree.paths[predictions], axis=1)
    ancestors[~tree.has_parent[predictions]] = 0
    return np.maximum.accumulate(np.column_stack([confidence, ancestors]), axis=1)


def broad_first(
    tree: Tree, sure: np.ndarray, predictions: np.ndarray, max_error: float
) -> np.ndarray:
    """For a certified threshold: the ladder, with rungs less sure than the bound put last.

    The broadest rungs stay, so spare error goes to answering more rows, and then to finer answers.
    """
    doubtful = (sure < 1 - max_error) & tree.has_parent[predictions, None]
    doubtful[:, -1] = False
    return np.where(doubtful, sure * _LAST, sure)


def holds_set(tree: Tree, sets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """(rows, rungs): no class of the row's set lies outside that rung."""
    inside = np.take_along_axis(sets @ tree.members, tree.paths[predictions], axis=1)
    inside = np.column_stack([sets[np.arange(len(sets)), predictions], inside])
    return inside == sets.sum(axis=1, keepdims=True)


def rungs_right(tree: Tree, predictions: np.ndarray, truth: Truth) -> np.ndarray:
    """(rows, rungs): the true class is that rung, or lies under it."""
    under = tree.members[np.maximum(truth.y, 0)].toarray() > 0
    ancestors = np.take_along_axis(under, tree.paths[predictions], axis=1)
    return np.column_stack([predictions == truth.y, ancestors]) & (truth.y >= 0)[:, None]


def lowest(sure: np.ndarray) -> np.ndarray:
    """Each row's first rung that is sure; -1 if it has none."""
    return np.where(sure.any(axis=1), sure.argmax(axis=1), -1)
