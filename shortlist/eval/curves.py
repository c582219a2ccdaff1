"""What a fitted model's sets would be like at other levels, and by other methods."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.conformal import multilabel
from shortlist.data.dataset import Dataset
from shortlist.eval.metrics import measure_sets
from shortlist.eval.predictions import TrueLabels
from shortlist.model.calibrating import calibration_scores, score_rows
from shortlist.model.model import Model
from shortlist.model.task import Task, Truth

_EPSILONS = (0.001, 0.002, 0.005, *(n / 100 for n in range(1, 10)), *(n / 40 for n in range(4, 21)))
_SINGLE_LABEL_EPSILONS = (*_EPSILONS[3:], 0.6, 0.7, 0.8)
_TOP_K = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50)
_MOST_ROWS = 5_000
_MOST_POWERSET_CELLS = 10_000_000


def trace(
    model: Model, dataset: Dataset, rows: np.ndarray, labels: dict[str, TrueLabels]
) -> pd.DataFrame:
    """A line for each task, method and ε (or k), measured on `rows`."""
    rows = np.random.default_rng(model.seed).permutation(rows)[:_MOST_ROWS]
    test = score_rows(model.scorer, model.tasks, dataset.take(rows))
    held, lines = calibration_scores(model), []
    for number, task in enumerate(model.tasks):
        own, tested, known = labels[task.name], test.truths[number].labelled, held.truths[number]
        if not tested.any():
            continue
        truth = own.indicator([own.rows[row] for row in rows[tested]])
        widen = own.indicator([[label] for label in task.classes.values])
        calibration = held.probabilities[number][known.labelled], known[known.labelled]
        for *names, sets in _sets(task, *calibration, test.probabilities[number][tested]):
            line = dict(zip(("task", "method", "epsilon", "k"), (task.name, *names), strict=True))
            line |= measure_sets(truth, csr_array(sets) @ widen, task.multi_label)
            if task.multi_label:
                counts = np.bincount(sets.sum(axis=1), minlength=truth.shape[1] + 1)
                line["size_shares"] = counts / len(sets)
            lines.append(line)
    return pd.DataFrame(lines, columns=None if lines else ["task", "method", "epsilon", "k"])


def _sets(
    task: Task, held: np.ndarray, truth: Truth, test: np.ndarray
) -> Iterator[tuple[str, float, float, np.ndarray]]:
    """Each method with each ε or k, and the sets that it gives the `test` probabilities."""
    delta, shared = task.calibration.delta if task.calibration else None, multilabel.SharedThreshold
    if task.multi_label:
        methods: dict[str, Any] = {
            "binary relevance": partial(multilabel.BinaryRelevance.fit, held, truth.y, delta=delta),
            "joint": partial(shared.joint, held, truth.y, delta=delta, unseen=truth.unseen),
            "instance reproduction": partial(shared.instance_reproduction, held, truth.y),
        }
        y = multilabel.distinct_rows(task.y)
        if len(y) * max(len(held), _MOST_ROWS) <= _MOST_POWERSET_CELLS:
            methods["powerset"] = partial(multilabel.LabelPowerset.fit, held, truth.y, training_y=y)
    else:
        name = task.calibration.method if task.calibration else "lac"
        fit = partial(task.conformal_predictor, held, truth, method=name, delta=delta)
        methods = {"conformal": fit}
    possible = task.multi_label | task.possible
    for method, fit in methods.items() if len(held) else ():
        for epsilon in _EPSILONS if task.multi_label else _SINGLE_LABEL_EPSILONS:
            yield method, epsilon, np.nan, fit(1 - epsilon).sets(test) & possible
    if not task.multi_label:
        ranks = np.argsort(np.argsort(-test, axis=1, kind="stable"), axis=1)
        yield from (("top-k", np.nan, k, (ranks < k) & possible) for k in _TOP_K)


def averaged(curves: pd.DataFrame) -> pd.DataFrame:
    """The mean over folds."""
    keys = ["split", "scorer", "task", "method", "epsilon", "k"]
    groups = curves.groupby(keys, dropna=False, sort=False)
    means = groups.mean(numeric_only=True)
    if "size_shares" in curves:
        means["size_shares"] = [np.mean(s.tolist(), axis=0) for _, s in groups["size_shares"]]
    return means.reset_index()
