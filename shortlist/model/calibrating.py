"""Set a model's thresholds from calibration rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shortlist.conformal.drift import DriftReference
from shortlist.conformal.single import CrossSets
from shortlist.data.texts import duplicate_groups
from shortlist.errors import ShortlistError
from shortlist.model.coverage import Request, automatic_level, require_possible
from shortlist.model.model import Model, Rows, batches
from shortlist.model.report import task_report
from shortlist.model.scoring import TrainedScorer
from shortlist.model.task import Calibration, Task, Truth

_OVERLAP_MARGIN = 0.1


@dataclass(frozen=True)
class Promise:
    """What the user asked of the sets."""

    requests: Sequence[Request]  # one a task
    method: str
    delta: float | None


@dataclass(frozen=True)
class CalibrationScores:
    probabilities: list[np.ndarray]
    truths: list[Truth]
    nearest: np.ndarray
    folds: np.ndarray | None = None  # for cross-conformal sets


def score_rows(scorer: TrainedScorer, tasks: Sequence[Task], rows: Rows) -> CalibrationScores:
    parts = [[np.zeros((0, len(task.classes)), dtype=np.float32)] for task in tasks]
    nearest = [np.zeros(0, dtype=np.float32)]
    for texts in batches(rows.texts):
        scores = scorer.score(texts)
        nearest.append(scores.similarity.max(axis=1))
        for part, probabilities in zip(parts, scores.probabilities, strict=True):
            part.append(probabilities)
    truths = [task.encode(rows.labels[task.name]) for task in tasks]
    return CalibrationScores([np.vstack(p) for p in parts], truths, np.concatenate(nearest))


def calibrate(model: Model, rows: Rows, promise: Promise, dated: bool = False) -> Model:
    """The model with thresholds from `rows`, which are oldest first if `dated`."""
    model = replace(model, calibration_rows=rows, fold_scorers=[])
    return set_thresholds(model, score_rows(model.scorer, model.tasks, rows), promise, dated)


def set_thresholds(
    model: Model, scores: CalibrationScores, promise: Promise, dated: bool = False
) -> Model:
    tasks, reports, warnings = [], {}, []
    for number, (task, request) in enumerate(zip(model.tasks, promise.requests, strict=True)):
        labelled = scores.truths[number].labelled
        probabilities, truth = (
            scores.probabilities[number][labelled],
            scores.truths[number][labelled],
        )
        folds = None if scores.folds is None else scores.folds[labelled]
        task = replace(
            task, calibration=_calibration(task, request, promise, probabilities, truth, folds)
        )
        report, task_warnings = task_report(
            task, request, probabilities, truth, scores.nearest[labelled], dated
        )
        tasks.append(task)
        reports[task.name] = report
        warnings += task_warnings
    familiarity = DriftReference.fit(scores.nearest) if len(scores.nearest) else model.familiarity
    report = model.report | {
        "calibration_rows": len(scores.nearest),
        "tasks": reports,
        "warnings": warnings,
    }
    return replace(model, tasks=tasks, familiarity=familiarity, report=report)


def _calibration(
    task: Task,
    request: Request,
    promise: Promise,
    probabilities: np.ndarray,
    truth: Truth,
    folds: np.ndarray | None,
) -> Calibration | None:
    rows, method, delta = len(probabilities), promise.method, promise.delta
    level = automatic_level(task, rows, method, delta) if isinstance(request, str) else request
    if level is None:
        return None
    require_possible(task.name, level, task.y, rows, method, delta)
    predictor: Any
    if folds is None:
        predictor = task.conformal_predictor(probabilities, truth, level, method, delta)
    else:
        predictor = CrossSets.fit(probabilities, np.where(truth.unseen, -1, truth.y), folds, level)
    drift = DriftReference.fit(probabilities.max(axis=1))
    return Calibration(level, method, delta, predictor, rows, drift)


def without_trained_on(training: list[str], rows: Rows) -> tuple[Rows, list[str]]:
    """A user's calibration rows, and warnings. Rows that were trained on would void the guarantee.

    New rows repeat training texts about as often as those repeat each other, and then all stay.
    """
    groups = duplicate_groups(training + rows.texts)
    own, known = groups[: len(training)], np.isin(groups[len(training) :], groups[: len(training)])
    usual = float((np.bincount(own)[own] > 1).mean())
    luck = 3 * math.sqrt(usual * (1 - usual) / max(1, len(rows)))
    if known.sum() <= (usual + luck + _OVERLAP_MARGIN) * len(rows):
        return rows, []
    if known.all():
        raise ShortlistError(
            "All calibration texts are also training texts, so the sets would cover new rows far "
            "less often than stated. Calibrate on rows that the model is not fitted on."
        )
    return rows.take(np.flatnonzero(~known)), [
        f"{known.sum():,} of the {len(rows):,} calibration texts are also training texts, which "
        "would make the sets too small. They are left out."
    ]
