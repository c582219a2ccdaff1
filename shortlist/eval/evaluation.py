"""One fitted model on labelled rows."""

from contextlib import nullcontext
from os import PathLike
from typing import Any
from warnings import warn

import numpy as np

from shortlist.classifier import ShortlistClassifier
from shortlist.data.cells import plain
from shortlist.errors import ShortlistError, ShortlistWarning
from shortlist.eval import curves
from shortlist.eval.metrics import caution, measure, per_class, recall_at, semeval_scores
from shortlist.eval.options import METRICS
from shortlist.eval.predictions import RECALL_AT, Predictions, TrueLabels, predict
from shortlist.eval.report import Page, write_report
from shortlist.files import atomic_path
from shortlist.model.model import Model
from shortlist.pipeline.summary import Summary
from shortlist.scorers.base import Progress, no_progress


class Evaluation(Summary):
    """Each task's summary also holds its measures, which docs/compare.md lists."""

    left_out: int
    semeval: dict[str, float]


def evaluate(
    clf: ShortlistClassifier,
    X: Any,
    y: Any,
    *,
    report: str | PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """The run's summary, with each task's measures under "tasks", as plain JSON values.

    Rows with no text or no label are left out, and counted. `report` names an HTML file to write.
    """
    pipeline = clf.pipeline()
    model, dataset = pipeline.model, pipeline.model.rows(X, y)
    if not len(rows := dataset.usable()):
        raise ShortlistError("No row has both a text and a label, so there is nothing to measure.")
    labels = {task.name: TrueLabels.of(dataset, task) for task in model.tasks}
    # A report that cannot be written is refused before any call is paid for.
    with nullcontext() if report is None else atomic_path(report) as draft:
        with pipeline.start(progress) as run:
            found, alone = predict(run, dataset, rows, labels, progress), {}
            summary: Any = run.summary()
        if summary["llm"]:
            with clf.pipeline(llm=None, max_error=None).start() as run:
                alone = predict(run, dataset, rows, labels, progress)
        tasks = {n: summary["tasks"][n] | _figures(own, alone.get(n)) for n, own in found.items()}
        summary |= {"tasks": tasks, "left_out": len(dataset) - len(rows)}
        summary["semeval"] = semeval_scores(found)
        summary["warnings"] += _warnings(model, dataset.take(rows).texts, tasks)
        if draft is not None:
            names, llm, pages = {"scorer": "this model", "split": ""}, summary["llm"], []
            traced = curves.trace(model, dataset, rows, labels).assign(**names)
            for task, evidence in zip(labels, model.evidence, strict=True):
                if own := found.get(task):
                    shown = tasks[task] | names, traced, {llm: own} if llm else {}
                    pages.append(Page(task, own, *shown, dataset.texts, evidence, rows))
            basis = f"One model on {len(rows):,} labelled rows, with {llm or 'no LLM'}."
            scores = [{"task": name, "score": score} for name, score in summary["semeval"].items()]
            more = {"semeval": scores, "warnings": summary["warnings"]}
            write_report(draft, "Evaluation", basis, pages, **more)
    for message in summary["warnings"]:
        warn(message, ShortlistWarning, stacklevel=2)
    return plain(summary)


def _figures(found: Predictions, alone: Predictions | None) -> dict[str, Any]:
    classes, of_scorer = per_class(found).astype({"training_rows": int}), alone and measure(alone)
    unseen = found.truth[:, (classes.pop("possible") == 0).to_numpy()].sum(axis=1) > 0
    return {
        **measure(found),
        **{f"recall_at_{count}": recall_at(found, count) for count in RECALL_AT},
        **{f"scorer_{metric}": of_scorer and of_scorer[metric] for metric in METRICS},
        "unseen_share": unseen.mean(),
        "classes": classes.to_dict("records"),
    }


def _warnings(model: Model, texts: list[str], tasks: dict[str, Any]) -> list[str]:
    warnings, known = [], set(model.texts)
    for name, task in tasks.items():
        if task["unseen_share"] > 0.5:
            warnings.append(
                f"{name}: {task['unseen_share']:.0%} of the rows have a label that the model never "
                "saw. Check that this is the right label column."
            )
        if few := caution(task["rows"]):
            warnings.append(f"{name}: {few}")
    if (share := np.mean([text in known for text in texts])) > 0.5:
        warnings.append(
            f"{share:.0%} of these texts are training texts, so the figures flatter the model. "
            "Evaluate on rows that it was not fitted on, or use `shortlist compare`."
        )
    return warnings
