"""One fitted model on labelled rows."""

from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from shortlist.classifier import ShortlistClassifier
from shortlist.data.cells import plain
from shortlist.errors import ShortlistError, ShortlistWarning
from shortlist.eval.judged import Answers, Judged, judge
from shortlist.eval.metrics import METRICS, measure, per_class
from shortlist.eval.semeval import pair_scores
from shortlist.files import atomic_path
from shortlist.model.inputs import rows_for
from shortlist.model.model import Model, Rows
from shortlist.model.task import Task
from shortlist.scorers.base import Progress, no_progress

_MOSTLY_TRAINED_ON = 0.5


def evaluate(
    clf: ShortlistClassifier,
    X: Any,
    y: Any,
    *,
    report: str | PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """The run's summary, with each task's measures under "tasks", as plain JSON values.

    Rows with no text or no label are left out, and counted. `report` names an HTML file to write.
    """
    check_is_fitted(clf, "model_")
    # A report that cannot be written is refused before any call is paid for.
    with nullcontext() if report is None else atomic_path(report) as draft:
        summary = _evaluate(clf, X, y, draft, progress)
    for message in summary["warnings"]:
        warn(message, ShortlistWarning, stacklevel=2)
    return summary


def _evaluate(
    clf: ShortlistClassifier, X: Any, y: Any, report: Path | None, progress: Progress
) -> dict[str, Any]:
    model = clf.model_
    rows = rows_for(model, X, y)
    usable = rows.usable()
    if not len(usable):
        raise ShortlistError("No row has both a text and a label, so there is nothing to measure.")
    answers = {
        t.name: Answers.of(rows.labels[t.name], t.classes, t.multi_label, getattr(t, "none", None))
        for t in model.tasks
    }
    with clf.run(progress=progress) as run:
        found = judge(run, rows, usable, answers, progress, "Evaluating")
        summary = run.summary()
    judged = {name: task for name, task in found.items() if len(task.frame)}
    alone = {}
    if summary["llm"]:
        with clf.run(use_llm=False, max_error=None) as run:
            alone = judge(run, rows, usable, answers, progress, "Evaluating the scorer alone")

    summary["tasks"] = {
        task.name: summary["tasks"][task.name]
        | _task_figures(model, task, judged[task.name], alone.get(task.name))
        for task in model.tasks
        if task.name in judged
    }
    summary["left_out"] = len(rows) - len(usable)
    summary["semeval"] = pair_scores(judged)
    summary["warnings"] += _warnings(model, rows.take(usable), summary)
    summary = plain(summary)
    if report is not None:
        from shortlist.eval.report import write_evaluation

        write_evaluation(report, model, rows, judged, summary)
    return summary


def class_table(model: Model, task: Task, judged: Judged) -> pd.DataFrame:
    """Each class's measures, beside its training rows and, if it has one, its promised level."""
    table = per_class(judged)
    table.insert(1, "training_rows", 0)
    table.loc[judged.answers.columns_of(task.classes), "training_rows"] = task.support
    if task.multi_label:
        promises = model.report["tasks"][task.name].get("labels") or []
        for name in ("calibration_rows", "promised"):
            known = {promise["label"]: promise[name] for promise in promises}
            table[name] = [known.get(label, np.nan) for label in table["label"]]
    return table


def _task_figures(model: Model, task: Task, judged: Judged, alone: Judged | None) -> dict[str, Any]:
    classes, own = class_table(model, task, judged), measure(alone) if alone else {}
    unseen = judged.truth[:, np.flatnonzero(classes["training_rows"] == 0)].sum(axis=1) > 0
    return {
        "rows": len(judged.frame),
        **measure(judged),
        **{f"scorer_{metric}": own.get(metric) for metric in METRICS},
        "promised_coverage": task.calibration and task.calibration.coverage,
        "unseen_share": unseen.mean(),
        "classes": classes.to_dict("records"),
    }


def _warnings(model: Model, rows: Rows, summary: dict[str, Any]) -> list[str]:
    warnings = [
        f"{name}: {task['unseen_share']:.0%} of the rows have a label that the model never saw. "
        "Check that this is the right label column."
        for name, task in summary["tasks"].items()
        if task["unseen_share"] > 0.5
    ]
    known = set(model.texts)
    if (share := np.mean([text in known for text in rows.texts])) > _MOSTLY_TRAINED_ON:
        warnings.append(
            f"{share:.0%} of these texts are training texts, so the figures flatter the model. "
            "Evaluate on rows that it was not fitted on, or use `shortlist compare`."
        )
    return warnings
