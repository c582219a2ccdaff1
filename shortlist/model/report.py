"""What a calibrated task promises, in figures and in words."""

from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy.special import bdtr

from shortlist.conformal.groups import GroupThreshold
from shortlist.conformal.quantile import hoeffding_slack, level_of, rank_for
from shortlist.conformal.single import cross_guarantee
from shortlist.errors import option_name
from shortlist.model.coverage import Request
from shortlist.model.multi import MultiLabelTask
from shortlist.model.task import AUTO_MEAN_SET_SIZE, Calibration, Task, Truth

DEFAULT_DELTA = 0.05
_FAR_BELOW = 0.1
_MOST_NAMED = 10


class LabelPromise(TypedDict):
    label: Any
    calibration_rows: int
    promised: float
    exact_bound: float
    hoeffding_bound: float
    too_rare: bool


class WeakClass(TypedDict):
    label: Any
    rows: int
    coverage: float


class TaskReport(TypedDict):
    """The keys that are not required come with sets, and are measured on the calibration rows."""

    classes: int
    untrained_classes: int
    coverage: float | None
    chosen_by_auto: bool
    guarantee: str
    method: NotRequired[str]
    calibration_rows: NotRequired[int]
    accuracy: NotRequired[float]
    mean_set_size: NotRequired[float]
    empty_set_share: NotRequired[float]
    unreviewed_rows: NotRequired[int]
    unreviewed_error: NotRequired[float | None]
    labels: NotRequired[list[LabelPromise]]
    weak_classes: NotRequired[list[WeakClass]]
    backtested_coverage: NotRequired[float]


class Report(TypedDict):
    """What `fit` found and promises, as plain JSON values."""

    rows: int
    left_out: int  # with no text or no label
    repeats: int  # rows that repeat another, exactly or nearly
    training_rows: int
    calibration_rows: int
    corrections: int
    links: list[list[str]]  # a fine task, and the coarse one that it determines
    notes: list[str]
    tasks: dict[str, TaskReport]
    warnings: list[str]


def task_report(
    task: Task,
    request: Request,
    probabilities: np.ndarray,
    truth: Truth,
    nearest: np.ndarray,
) -> tuple[TaskReport, list[str]]:
    """The figures, and the warnings, for a task and its calibration rows' scores."""
    calibration = task.calibration
    report: TaskReport = {
        "classes": int(task.possible.sum()),
        "untrained_classes": int((~task.possible).sum()),
        "coverage": calibration.coverage if calibration else None,
        "chosen_by_auto": request == "auto",
        "guarantee": guarantee(task),
    }
    if calibration is None:
        cause = (
            f"{task.name}: {task.counted.sum():,} different texts are too few for even 50% "
            f"coverage of {len(task.classes):,} classes, so it has no sets. Check that this is the "
            "label column, or label more rows."
        )
        return report, [cause] if request == "auto" and not task.listed else []
    cross = calibration.method == "cross"
    predictor = (
        task.conformal_predictor(probabilities, truth, calibration.coverage, "lac")
        if cross
        else None
    )
    sets = predictor.sets(probabilities) if predictor else task.sets(probabilities)
    predictions = task.predict(probabilities)
    correct = task.correct(predictions, truth)
    confidence = task.confidence(probabilities, predictions, probabilities, nearest)
    unreviewed = ~np.any(list(task.doubts(sets, predictions, confidence).values()), axis=0)
    report |= {
        "method": calibration.method,
        "calibration_rows": calibration.rows,
        "accuracy": float(correct.mean()),
        "mean_set_size": float(sets.sum(axis=1).mean()),
        "empty_set_share": float((~sets.any(axis=1)).mean()),
        "unreviewed_rows": int(unreviewed.sum()),
        "unreviewed_error": float(1 - correct[unreviewed].mean()) if unreviewed.any() else None,
        "labels": _label_promises(task, calibration),
        "weak_classes": _weak_classes(task, calibration, sets, truth),
    }
    if calibration.backtest is not None:
        report["backtested_coverage"] = calibration.backtest
    return report, _warnings(task, calibration, report)


def guarantee(task: Task) -> str:
    if task.calibration is None and task.listed:
        return (
            "This model promises nothing. For sets and a guarantee, have a person label 100 "
            "texts drawn at random, and calibrate the model on them."
        )
    if task.calibration is None:
        return "No sets, and no guarantee."
    calibration = task.calibration
    level, rows = f"{100 * calibration.coverage:g}%", calibration.rows
    if calibration.method == "cross":
        worst = cross_guarantee(calibration.coverage, rows, len(calibration.predictor.fold_scores))
        return f"Sets aim to hold the true label for {level} of rows; {worst:.1%} is proven."
    claim = {
        "label": f"Each label is in the set for {level} of the rows where it is true",
        "joint": f"The set holds all true labels for {level} of rows",
        "mondrian": f"The set holds the true label for {level} of each common class's rows, "
        "and of the rare classes' rows together",
    }.get(calibration.method, f"The set holds the true label for {level} of rows")
    short = sum(promise["too_rare"] for promise in _label_promises(task, calibration))
    but = f" Too rare for that, and promised less: {short:,} of the labels." if short else ""
    if calibration.delta is not None:
        return f"{claim}, with {100 * (1 - calibration.delta):g}% confidence.{but}"
    if calibration.method in ("label", "mondrian"):
        return f"{claim}, on average.{but}"
    sure = level_of(rank_for(rows, calibration.coverage), rows, DEFAULT_DELTA)
    return f"{claim}, on average (at least {sure:.1%} with 95% confidence)."


def _label_promises(task: Task, calibration: Calibration) -> list[LabelPromise]:
    """For the per-label and per-class methods, the level that each threshold reaches."""
    names: list[Any] = list(task.classes.values)
    if calibration.method == "mondrian":
        names = [
            "(rare classes)",
            *(names[n] for n in np.flatnonzero(calibration.predictor.group_of)),
        ]
    elif calibration.method != "label":
        return []
    groups: list[GroupThreshold] = calibration.predictor.groups
    delta = calibration.delta or DEFAULT_DELTA
    promises: list[LabelPromise] = []
    for number, (name, group) in enumerate(zip(names, groups, strict=True)):
        if calibration.method == "mondrian" and not number and not group.rows:
            continue
        level = min(calibration.coverage, group.level(calibration.delta))
        promises.append(
            {
                "label": name,
                "calibration_rows": group.rows,
                "promised": level,
                "exact_bound": group.level(delta),
                "hoeffding_bound": max(0.0, level - hoeffding_slack(group.rows, delta)),
                "too_rare": group.short,
            }
        )
    return promises


def _weak_classes(
    task: Task, calibration: Calibration, sets: np.ndarray, truth: Truth
) -> list[WeakClass]:
    """Classes that the calibration and tuning rows together show to be far below the target."""
    if calibration.method == "label":
        return []
    if calibration.method != "cross":
        # Out-of-fold probabilities can be flatter than the model's, so either threshold may cover.
        sets = np.vstack([sets, task.sets(task.tuning.probabilities) | task.tuning_sets])
        true = np.vstack([task.indicator(truth.y), task.indicator(task.tuning.truth.y)])
    else:
        true = task.indicator(truth.y)
    rows, hits = true.sum(axis=0), (true & sets).sum(axis=0)
    weak = (hits < (calibration.coverage - _FAR_BELOW) * rows) & (rows >= 10)
    weak &= bdtr(hits, rows, calibration.coverage) < 0.01
    return [
        {
            "label": task.classes.values[n],
            "rows": int(rows[n]),
            "coverage": float(hits[n] / rows[n]),
        }
        for n in sorted(np.flatnonzero(weak), key=lambda n: -rows[n])
    ]


def _warnings(task: Task, calibration: Calibration, report: TaskReport) -> list[str]:
    warnings = []
    if getattr(calibration.predictor, "threshold", 0) == np.inf:
        warnings.append(
            "so many calibration rows have a label never seen that every set holds every class, "
            "and still covers less than stated. Ask for a lower coverage."
        )
    if rare := [f"{p['label']} ({p['promised']:.1%})" for p in report["labels"] if p["too_rare"]]:
        warnings.append(f"too rare for the coverage asked, and promised less: {_listed(rare)}.")
    if weak := [f"{c['label']} ({c['coverage']:.0%})" for c in report["weak_classes"]]:
        warnings.append(f"coverage is an average, and far lower for: {_listed(weak)}.")
    crowded = report["chosen_by_auto"] and report["mean_set_size"] > 2 * AUTO_MEAN_SET_SIZE
    if crowded and calibration.method == "label":
        warnings.append(
            "rare labels make the sets large at any coverage. Leave the rarest labels out, or "
            "label more rows."
        )
    if isinstance(task, MultiLabelTask) and task.none is None and not task.y.any(axis=1).all():
        warnings.append(
            "some rows have no label, and an empty set goes to review. So that such rows can "
            f"pass, name a 'none of these' label with {option_name('none_label')}."
        )
    return [f"{task.name}: {warning}" for warning in warnings]


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return "; ".join(items[:_MOST_NAMED]) + more
