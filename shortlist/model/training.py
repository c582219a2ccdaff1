"""From labelled rows to a calibrated model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shortlist.conformal.drift import DriftReference
from shortlist.data.texts import duplicate_groups
from shortlist.errors import ShortlistError
from shortlist.model.calibrating import (
    CalibrationScores,
    Promise,
    calibrate,
    score_rows,
    set_thresholds,
    without_trained_on,
)
from shortlist.model.coverage import AUTO_LEVELS, obstacle, require_possible
from shortlist.model.hierarchy import find_links
from shortlist.model.model import Model, Rows
from shortlist.model.multi import MultiLabelTask, fit_cuts, fit_exactness_model, predict_labels
from shortlist.model.schema import Schema
from shortlist.model.scoring import TrainedScorer
from shortlist.model.single import SingleLabelTask, fit_known_label_model
from shortlist.model.task import Task, Truth, Tuning
from shortlist.scorers.base import HeldOut, Progress, TrainingSet
from shortlist.scorers.memo import shared_memo

CALIBRATION_SHARE = 0.15
MAX_CALIBRATION_ROWS = 2_000
CROSS_FOLDS = 5
_TUNING_CELLS = 4_000_000
_MIN_TUNING_ROWS = 2_000
_UNFAMILIAR_SHARE = 0.02


@dataclass(frozen=True)
class Recipe:
    schemas: list[Schema]
    scorer: Any
    promise: Promise
    seed: int
    progress: Progress
    from_indicator: bool = False


def train(
    recipe: Recipe,
    rows: Rows,
    calibration: Rows | None,
    corrections: Rows,
    dates: np.ndarray | None,
) -> Model:
    usable = rows.usable()
    if recipe.promise.method == "cross" and (calibration is not None or dates is not None):
        raise ShortlistError(
            "The cross method calibrates on all rows, so it takes no calibration set and no dates. "
            "Leave those out, or choose another method."
        )
    own_calibration, warnings = calibration is not None, list[str]()
    if calibration is None:
        kept, held = _split(recipe, rows, usable, dates)
        calibration = rows.take(held)
    else:
        kept, given = usable, calibration.take(calibration.usable())
        calibration, warnings = without_trained_on(rows.take(kept).texts, given)
    training = rows.take(kept)
    cross = recipe.promise.method == "cross" and any(recipe.promise.requests)
    _refuse_impossible(recipe, training, training if cross else calibration)

    corrected = corrections.usable()
    numbers = np.concatenate([kept, len(rows) + corrected]) + 1
    with shared_memo(cross):
        model = _fit(recipe, training, corrections.take(corrected), numbers)
        if cross:
            model = _cross_calibrate(recipe, model, training, corrections.take(corrected))
    model.report.update(
        rows=len(rows),
        left_out=len(rows) - len(usable),
        training_rows=len(model.texts),
        corrections=len(corrected),
    )
    if cross:
        return model
    model = calibrate(model, calibration, recipe.promise, dated=dates is not None)
    model.report["warnings"] += warnings
    if not own_calibration and not getattr(model.scorer.scorer, "held_out_is_honest", True):
        model.report["warnings"].append(
            "The scorer came fitted. The coverage holds only if it never saw these rows; if it "
            "did, pass others as calibration=(texts, labels)."
        )
    return model


def _split(
    recipe: Recipe, rows: Rows, usable: np.ndarray, dates: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Training and calibration rows.

    The draw is uniform: keeping rare classes for training would hide the unseen labels that new
    rows will have.
    """
    promise, nothing = recipe.promise, usable[:0]
    if promise.method == "cross" or not any(promise.requests):
        return usable, nothing
    order = np.random.default_rng(recipe.seed).permutation(usable)
    if dates is not None:
        order = order[np.argsort(dates[order], kind="stable")]
    count = min(MAX_CALIBRATION_ROWS, round(CALIBRATION_SHARE * len(order)))
    kept, held = np.sort(order[: len(order) - count]), order[len(order) - count :]
    if any(isinstance(request, float) for request in promise.requests):
        return kept, held
    # `auto` holds nothing out where no level could come of it.
    labels = rows.take(kept).labels
    ys = [schema.target(labels[schema.name]).y for schema in recipe.schemas]
    hopeless = all(obstacle(AUTO_LEVELS[-1], y, count, promise.method, promise.delta) for y in ys)
    return (usable, nothing) if hopeless or any(map(_one_class, ys)) else (kept, held)


def _one_class(y: np.ndarray) -> bool:
    return y.ndim == 1 and len(np.unique(y[y >= 0])) < 2


def _refuse_impossible(recipe: Recipe, training: Rows, calibration: Rows) -> None:
    """Before the slow part."""
    promise = recipe.promise
    for schema, level in zip(recipe.schemas, promise.requests, strict=True):
        y = schema.target(training.labels[schema.name]).y
        if isinstance(level, float):
            rows = sum(label is not None for label in calibration.labels[schema.name])
            require_possible(schema.name, level, y, rows, promise.method, promise.delta)


def _fit_scorer(recipe: Recipe, rows: Rows) -> tuple[TrainedScorer, HeldOut, TrainingSet]:
    targets = [schema.target(rows.labels[schema.name]) for schema in recipe.schemas]
    for schema, target in zip(recipe.schemas, targets, strict=True):
        if _one_class(target.y):
            raise ShortlistError(
                f"The training rows of {schema.name!r} have only one class. Add rows of the "
                "others, or set coverage to none, which holds out no row."
            )
    data = TrainingSet(rows.texts, targets, duplicate_groups(rows.texts), recipe.seed)
    return *TrainedScorer.fit(recipe.scorer, data, recipe.progress), data


def _fit(recipe: Recipe, training: Rows, corrections: Rows, numbers: np.ndarray) -> Model:
    scorer, held_out, data = _fit_scorer(recipe, training + corrections)
    ys = [target.y for target in data.targets]
    # Corrections are a biased sample: the scorer learns from them, and nothing is tuned on them.
    fair = held_out.rows < len(training)
    tasks = [
        _task(recipe, schema, y, _tuning(held_out, number, y, fair, recipe.seed))
        for number, (schema, y) in enumerate(zip(recipe.schemas, ys, strict=True))
    ]
    links = [] if tasks[0].multi_label else find_links(ys, [len(task.classes) for task in tasks])
    nearest = held_out.nearest[fair]
    return Model(
        scorer=scorer,
        fold_scorers=[],
        tasks=tasks,
        links=links,
        texts=list(data.texts),
        row_numbers=numbers,
        groups=data.groups,
        calibration_rows=training.take([]),
        text_columns=[],
        unfamiliar_below=float(np.quantile(nearest, _UNFAMILIAR_SHARE)) if len(nearest) else 0.0,
        familiarity=DriftReference.fit(nearest),
        seed=recipe.seed,
        fingerprint=_fingerprint(data.texts, tasks),
        report={"links": [[tasks[link.fine].name, tasks[link.coarse].name] for link in links]},
    )


def _tuning(held_out: HeldOut, number: int, y: np.ndarray, fair: np.ndarray, seed: int) -> Tuning:
    probabilities, y = held_out.probabilities[number], y[held_out.rows]
    most = max(_MIN_TUNING_ROWS, _TUNING_CELLS // probabilities.shape[1])
    usable = np.flatnonzero(fair if y.ndim == 2 else fair & (y >= 0))
    chosen = np.random.default_rng(seed).permutation(usable)[:most]
    probabilities, y = probabilities[chosen], y[chosen]
    unseen = (
        np.zeros(len(y), dtype=bool) if y.ndim == 2 else probabilities[np.arange(len(y)), y] == 0
    )
    with np.errstate(divide="ignore"):
        logs = np.log(probabilities).astype(np.float16)
    truth = Truth(y, np.ones(len(y), dtype=bool), unseen)
    return Tuning(held_out.rows[chosen], logs, held_out.nearest[chosen], truth)


def _task(recipe: Recipe, schema: Schema, y: np.ndarray, tuning: Tuning) -> Task:
    shared = (schema.name, schema.subject, schema.classes, schema.descriptions, y, tuning)
    if not schema.multi_label:
        return SingleLabelTask(*shared, fit_known_label_model(tuning), None)
    cuts = fit_cuts(tuning, schema.none)
    exactness = fit_exactness_model(tuning, predict_labels(tuning.probabilities, cuts, schema.none))
    return MultiLabelTask(*shared, exactness, None, cuts, schema.none, recipe.from_indicator)


def _fingerprint(texts: Sequence[str], tasks: Sequence[Task]) -> str:
    digest = hashlib.sha256(json.dumps(list(texts)).encode())
    for task in tasks:
        digest.update(json.dumps([task.subject, task.classes.values, task.descriptions]).encode())
        digest.update(task.y.tobytes() + task.tuning.log_probabilities.tobytes())
    return digest.hexdigest()


def _cross_calibrate(recipe: Recipe, model: Model, training: Rows, corrections: Rows) -> Model:
    folds = np.random.default_rng(recipe.seed).permutation(len(training)) % CROSS_FOLDS
    scorers, parts = [], []
    for fold in range(min(CROSS_FOLDS, len(training))):
        others = training.take(np.flatnonzero(folds != fold))
        scorers.append(_fit_scorer(recipe, others + corrections)[0])
        parts.append(
            score_rows(scorers[-1], model.tasks, training.take(np.flatnonzero(folds == fold)))
        )
    by_fold = training.take(np.argsort(folds, kind="stable"))
    scores = CalibrationScores(
        [np.vstack(arrays) for arrays in zip(*(part.probabilities for part in parts), strict=True)],
        [task.encode(by_fold.labels[task.name]) for task in model.tasks],
        np.concatenate([part.nearest for part in parts]),
        np.sort(folds),
    )
    return set_thresholds(replace(model, fold_scorers=scorers), scores, recipe.promise)
