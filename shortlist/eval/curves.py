"""What a fitted model's sets would be like at other levels, and by other methods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.conformal.multilabel import (
    BinaryRelevance,
    LabelPowerset,
    SharedThreshold,
    distinct_rows,
)
from shortlist.eval.judged import Answers
from shortlist.eval.metrics import set_measures
from shortlist.model.calibrating import CalibrationScores, score_rows
from shortlist.model.model import Model, Rows
from shortlist.model.task import Task, Truth

EPSILONS = (0.001, 0.002, 0.005, *(n / 100 for n in range(1, 10)), *(n / 40 for n in range(4, 21)))
HISTOGRAM_EPSILONS = (0.01, 0.05, 0.2)
_SINGLE_LABEL_EPSILONS = (*EPSILONS[3:], 0.6, 0.7, 0.8)
_TOP_K = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50)
_MOST_ROWS = 5_000
_MOST_POWERSET_CELLS = 10_000_000


def trace(
    model: Model,
    held: CalibrationScores,
    rows: Rows,
    chosen: np.ndarray,
    answers: dict[str, Answers],
) -> pd.DataFrame:
    """A line for each task, method and ε (or k), measured on the `chosen` rows."""
    chosen = np.random.default_rng(model.seed).permutation(chosen)[:_MOST_ROWS]
    test = score_rows(model.scorer, model.tasks, rows.take(chosen))
    lines = []
    for number, task in enumerate(model.tasks):
        if not (labelled := test.truths[number].labelled).any():
            continue
        own, probabilities = answers[task.name], test.probabilities[number][labelled]
        truth = own.indicator([own.labels[row] for row in chosen[labelled]])
        line = partial(_line, task, truth, own.columns_of(task.classes))
        usable = held.truths[number].labelled
        methods = _methods(task, held.probabilities[number][usable], held.truths[number][usable])
        lines += [
            line(fit(1 - epsilon).sets(probabilities), method=method, epsilon=epsilon)
            for method, fit in methods.items()
            for epsilon in (EPSILONS if task.multi_label else _SINGLE_LABEL_EPSILONS)
        ]
        if not task.multi_label:
            ranks = np.argsort(np.argsort(-probabilities, axis=1, kind="stable"), axis=1)
            lines += [line(ranks < k, method="top-k", k=k) for k in _TOP_K]
    columns = ["task", "method", "epsilon", "k", *(lines[0] if lines else ())]
    return pd.DataFrame(lines, columns=list(dict.fromkeys(columns)))


def _methods(task: Task, probabilities: np.ndarray, truth: Truth) -> dict[str, Callable[..., Any]]:
    """Each takes a coverage, and gives a predictor."""
    if not len(probabilities):
        return {}
    delta = task.calibration.delta if task.calibration else None
    if not task.multi_label:
        method = task.calibration.method if task.calibration else "lac"
        fit = partial(task.conformal_predictor, probabilities, truth, method=method, delta=delta)
        return {"conformal": fit}
    held = probabilities, truth.y
    methods: dict[str, Callable[..., Any]] = {
        "binary relevance": partial(BinaryRelevance.fit, *held, delta=delta),
        "joint": partial(SharedThreshold.joint, *held, delta=delta, unseen=truth.unseen),
        "instance reproduction": partial(SharedThreshold.instance_reproduction, *held),
    }
    label_sets = distinct_rows(task.y)
    if len(label_sets) * max(len(probabilities), _MOST_ROWS) <= _MOST_POWERSET_CELLS:
        methods["powerset"] = partial(LabelPowerset.fit, *held, training_y=label_sets)
    return methods


def _line(
    task: Task, truth: csr_array, columns: np.ndarray, members: np.ndarray, **names: Any
) -> dict[str, Any]:
    if not task.multi_label:
        members = members & (task.support > 0)
    narrow = csr_array(members, dtype=np.int32)
    sets = csr_array((narrow.data, columns[narrow.indices], narrow.indptr), shape=truth.shape)
    line = {"task": task.name, **names} | set_measures(truth, sets, task.multi_label)
    if task.multi_label:
        counts = np.bincount(members.sum(axis=1), minlength=truth.shape[1] + 1)
        line["size_shares"] = counts / len(members)
    return line


def averaged(curves: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean over folds."""
    groups = curves.groupby([*keys, "task", "method", "epsilon", "k"], dropna=False, sort=False)
    means = groups.mean(numeric_only=True)
    if "size_shares" in curves:
        means["size_shares"] = [np.mean(s.tolist(), axis=0) for _, s in groups["size_shares"]]
    return means.reset_index()
