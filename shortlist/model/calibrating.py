"""Set a model's thresholds from calibration rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shortlist.conformal.drift import DriftReference
from shortlist.conformal.single import CrossSets
from shortlist.data.classes import refuse_unlisted
from shortlist.data.dataset import Dataset, Origin
from shortlist.data.split import Roles, split
from shortlist.errors import ShortlistError, option_name
from shortlist.model.coverage import Request, automatic_level, coverage_requests, require_possible
from shortlist.model.model import Model, batches
from shortlist.model.report import task_report
from shortlist.model.scoring import TrainedScorer
from shortlist.model.task import Calibration, CalibrationScores, Task, Truth
from shortlist.options import FitOptions, count

_NOTABLE_OVERLAP = 0.1
# A fresh sample repeats a few corrected texts by chance. More mean that it is the reviewed file.
_MOST_CORRECTED, _FEW_CORRECTED = 0.02, 5
_MOST_MADE_UP = 0.75  # of the way from the level to the highest that the calibration rows allow


def calibrate(
    model: Model, rows: Dataset | None = None, *, window: Any = None, **set_options: Any
) -> Model:
    """The model with new thresholds, from a random sample of rows that it was not trained on.

    The rows replace the calibration rows. With `window` they are added, and that many of the
    latest are kept. Without rows, the model's own serve again.
    """
    options = replace(model.options, **set_options)
    if options.conformal == "cross":
        options = replace(options, conformal=FitOptions.conformal)
    model, warnings = replace(model, options=options, fold_scorers=[]), list[str]()
    if rows is None and not len(model.calibration_rows):
        raise ShortlistError(
            "This model holds no calibration rows. Give labelled rows that it was not fitted on."
        )
    if rows is not None or window is not None:
        held = model.calibration_rows
        if rows is not None:
            rows = rows.take(rows.usable()).oldest_first()
            refuse_unlisted(rows, options)
            held, warnings = _new_to(model, rows if window is None else held + rows)
        if window is not None:
            held = held.take(range(len(held))[-count(option_name("window"), window) :])
        model = replace(model, calibration_rows=held, calibration_scores=None)
        for name, column in held.labels.items():
            if all(label is None for label in column):
                raise ShortlistError(f"No row has both a text and a label for {name!r}.")
    return with_thresholds(model, calibration_scores(model), warnings)


def _new_to(model: Model, rows: Dataset) -> tuple[Dataset, list[str]]:
    """One row of each group that the model has not seen, and warnings about the others."""
    both = model.training_rows() + rows
    groups, offered = both.groups(model.options.repeats), np.arange(len(both)) >= len(model.texts)
    roles = split(both, groups, model.seed, offered=offered)
    learnt = np.isin(groups[roles.calibration], groups[both.origins == Origin.CORRECTION])
    if learnt.sum() > max(_FEW_CORRECTED, _MOST_CORRECTED * len(learnt)):
        raise ShortlistError(
            f"The model has learnt {learnt.sum():,} of these {len(learnt):,} texts as corrections. "
            "With or without them, the sets would be too small. Calibrate on other rows, or fit "
            f"again with these as {option_name('calibration')}."
        )
    warnings = left_out_warnings(roles, offered)
    answered = np.isin(groups[roles.calibration], groups[both.origins == Origin.LLM])
    if answered.sum() > _NOTABLE_OVERLAP * len(answered):
        warnings.append(
            f"An LLM has taught the model {answered.sum():,} of these {len(answered):,} texts. The "
            "coverage holds for the file that was taught, and may be lower on other texts. For "
            "those, calibrate on texts from outside that file."
        )
    return rows.take(roles.calibration[~learnt] - len(model.texts)), warnings


def left_out_warnings(roles: Roles, offered: np.ndarray) -> list[str]:
    seen = int((offered & ~np.isin(roles.groups, roles.groups[roles.calibration])).sum())
    warning = (
        f"{seen:,} of the {offered.sum():,} calibration texts are also training texts, which "
        "would make the sets too small. They are left out."
    )
    return [warning] if seen > _NOTABLE_OVERLAP * offered.sum() else []


def calibration_scores(model: Model) -> CalibrationScores:
    return model.calibration_scores or score_rows(model.scorer, model.tasks, model.calibration_rows)


def score_rows(scorer: TrainedScorer, tasks: Sequence[Task], rows: Dataset) -> CalibrationScores:
    parts = [[np.zeros((0, len(task.classes)), dtype=np.float32)] for task in tasks]
    nearest = [np.zeros(0, dtype=np.float32)]
    for texts in filter(None, batches(rows.texts)):
        scores = scorer.score(texts)
        nearest.append(scores.similarity.max(axis=1, initial=0))
        for part, probabilities in zip(parts, scores.probabilities, strict=True):
            part.append(probabilities)
    truths = [task.encode(rows.labels[task.name]) for task in tasks]
    return CalibrationScores([np.vstack(p) for p in parts], truths, np.concatenate(nearest))


def with_thresholds(model: Model, scores: CalibrationScores, warnings: Sequence[str] = ()) -> Model:
    tasks, reports, doubts = [], {}, []
    requests = coverage_requests(model.options.coverage, [task.name for task in model.tasks])
    for number, (task, request) in enumerate(zip(model.tasks, requests, strict=True)):
        rows = scores.truths[number].labelled
        probabilities, truth = scores.probabilities[number][rows], scores.truths[number][rows]
        folds = None if scores.folds is None else scores.folds[rows]
        task = replace(
            task, calibration=_calibration(model, task, request, probabilities, truth, folds)
        )
        reports[task.name], own = task_report(
            task, request, probabilities, truth, scores.nearest[rows]
        )
        tasks.append(task)
        doubts += own
    return replace(
        model,
        tasks=tasks,
        familiarity=DriftReference.fit(scores.nearest)
        if len(scores.nearest)
        else model.familiarity,
        report=model.report
        | {
            "calibration_rows": len(scores.nearest),
            "tasks": reports,
            "warnings": [*doubts, *warnings],
        },
        calibration_scores=scores if scores.folds is None else None,
    )


def _calibration(
    model: Model,
    task: Task,
    request: Request,
    probabilities: np.ndarray,
    truth: Truth,
    folds: np.ndarray | None,
) -> Calibration | None:
    rows, method, delta = len(probabilities), model.options.method, model.options.delta
    auto = isinstance(request, str)
    level: Any = automatic_level(task, probabilities, method, delta) if auto else request
    if level is None:
        return None
    require_possible(task.name, level, None if task.listed else task.counted_y, rows, method, delta)
    aim, backtest = level, None
    if model.calibration_rows.dates is not None and rows > 1:
        # Drift that cost coverage from the older rows to the newer is taken to go on.
        backtest = _backtest(task, level, method, probabilities, truth)
        highest = (rows - truth.unseen.sum()) / (rows + 1)
        aim += max(0.0, min(level - backtest, _MOST_MADE_UP * (highest - level)))
    predictor: Any
    if folds is None:
        predictor = task.conformal_predictor(probabilities, truth, aim, method, delta)
    else:
        predictor = CrossSets.fit(probabilities, np.where(truth.unseen, -1, truth.y), folds, level)
    drift = DriftReference.fit(probabilities.max(axis=1))
    return Calibration(level, method, delta, predictor, rows, drift, backtest)


def _backtest(
    task: Task, level: float, method: str, probabilities: np.ndarray, truth: Truth
) -> float:
    """Coverage on the newer half of the calibration rows, with thresholds from the older half."""
    older, newer = slice(len(probabilities) // 2), slice(len(probabilities) // 2, None)
    predictor = task.conformal_predictor(probabilities[older], truth[older], level, method)
    sets = predictor.sets(probabilities[newer])
    if method == "label":
        return float(sets[truth.y[newer]].sum() / max(1, truth.y[newer].sum()))
    return float(task.covered(sets, truth[newer]).mean())
