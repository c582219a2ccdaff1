"""report.html: one page that needs no network and runs no script."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shortlist import __version__
from shortlist.eval import curves, figures, mistakes
from shortlist.eval.judged import Judged
from shortlist.eval.recommending import METRIC_NAMES, setup_of
from shortlist.eval.rendering import render
from shortlist.eval.setups import NO_LLM
from shortlist.evidence import Evidence
from shortlist.files import atomic_path
from shortlist.model.calibrating import score_rows
from shortlist.model.model import Model, Rows

if TYPE_CHECKING:
    from shortlist.eval.comparison import Comparison

_MOST_CORRELATED = 12
_LONGEST_PROMPT = 4_000


def write_evaluation(
    path: Path, model: Model, rows: Rows, judged: dict[str, Judged], summary: dict[str, Any]
) -> None:
    answers = {name: own.answers for name, own in judged.items()}
    held = score_rows(model.scorer, model.tasks, model.calibration_rows)
    traced = curves.trace(model, held, rows, rows.usable(), answers)
    traced = traced.assign(scorer="this model", split="")
    pages = []
    for task in model.tasks:
        if (own := judged.get(task.name)) is None:
            continue
        measured, width = summary["tasks"][task.name], len(own.answers.classes)
        y = np.pad(task.y, [(0, 0), (0, width - len(task.classes))]) if task.multi_label else task.y
        evidence = Evidence.fit(model.texts, y, width)
        pages.append(
            _page(task.name, own, measured, pd.DataFrame(measured["classes"]))
            | _mistakes(own, rows.texts, evidence, rows.usable())
            | _sets(own, traced[traced["task"] == task.name], "this model", "")
            | _llm_use({summary["llm"]: own} if summary["llm"] else {})
        )
    basis = f"One model on {summary['rows']:,} labelled rows"
    basis += f", with {summary['llm']}." if summary["llm"] else ", with no LLM."
    semeval = [{"task": name, "score": score} for name, score in summary["semeval"].items()]
    _write(path, "Evaluation", basis, pages, semeval=semeval, warnings=summary["warnings"])


def write_comparison(path: Path, comparison: "Comparison") -> None:
    study, first = comparison.experiment.study, comparison.experiment.folds[0]
    pages = []
    for task, lines in comparison.results.groupby("task", sort=False):
        if task not in comparison.recommendations:
            continue
        lines = lines.assign(
            number=range(1, len(lines) + 1), name=[str(setup_of(s)) for _, s in lines.iterrows()]
        )
        chosen, measured = lines[lines["recommended"]].iloc[0], lines[lines["rows"].notna()]
        setup = setup_of(chosen)
        judged, traced = comparison.judged(setup), comparison.curves
        texts, y = study.rows.take(first.training).texts, judged.answers.target(first.training)
        evidence = Evidence.fit(texts, y, len(judged.answers.classes))
        asked = measured[measured["llm"] != NO_LLM]
        pages.append(
            _page(task, judged, chosen.to_dict(), comparison.class_table(setup))
            | _mistakes(judged, study.rows.texts, evidence, first.test)
            | _sets(judged, traced[traced["task"] == task], setup.scorer, setup.split)
            | _llm_use(
                {
                    f"{line['number']}. {line['name']}": comparison.judged(setup_of(line))
                    for _, line in asked.iterrows()
                }
            )
            | {
                "advice": comparison.recommendations[task],
                "results": lines.to_dict("records"),
                "several_splits": lines["split"].nunique() > 1,
                "tokens": [
                    figures.against_tokens(measured[measured["split"] == setup.split], *named)
                    for named in (METRIC_NAMES.items() if len(asked) else ())
                ],
            }
        )
    semeval = [
        line.to_dict() | {"name": str(setup_of(line))} for _, line in comparison.semeval.iterrows()
    ]
    metric = METRIC_NAMES[comparison.metric]
    _write(path, "Comparison", comparison.basis(), pages, semeval=semeval, metric=metric)


def _write(path: Path, title: str, basis: str, pages: list[dict[str, Any]], **more: Any) -> None:
    html = render("report.html", title=title, basis=basis, pages=pages, version=__version__, **more)
    with atomic_path(path) as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")


def _page(
    name: str, judged: Judged, measured: dict[str, Any], classes: pd.DataFrame
) -> dict[str, Any]:
    tested = classes[classes["support"] + classes["predicted"] > 0]
    return {
        "name": name,
        "multi_label": judged.answers.multi_label,
        "figures": measured,
        "classes": tested.sort_values("support", ascending=False, kind="stable").to_dict("records"),
        "support": figures.class_support(judged, classes),
        "calibration": figures.calibration(judged),
        "correlation": _correlation(judged) if judged.answers.multi_label else None,
    }


def _mistakes(
    judged: Judged, texts: Sequence[str], evidence: Evidence, held_out: np.ndarray
) -> dict[str, Any]:
    return {
        "confusions": mistakes.confusions(judged, texts, evidence, held_out),
        "no_evidence": mistakes.no_evidence_share(judged, texts, evidence, held_out),
    }


def _sets(judged: Judged, traced: pd.DataFrame, scorer: str, split: str) -> dict[str, Any]:
    if traced.empty:
        return {}
    if not judged.answers.multi_label:
        return {"set_sizes": figures.coverage_against_size(traced[traced["split"] == split])}
    own = traced[traced["scorer"] == scorer]
    views = {"By method": (own[own["split"] == split], "method")}
    if own["split"].nunique() > 1:
        views["Binary relevance, by split"] = own[own["method"] == "binary relevance"], "split"
    return {
        "sets": {
            title: (figures.across_epsilon(*view).values(), figures.set_sizes(*view).values())
            for title, view in views.items()
        }
    }


def _llm_use(by_name: dict[str, Judged]) -> dict[str, Any]:
    failures, prompts = [], dict[str, dict[str, Any]]()
    for name, judged in by_name.items():
        kinds = judged.frame["failure"][judged.frame["failure"] != ""].value_counts().to_dict()
        failures.append(
            {"name": name, "asked": (judged.frame["questions"] > 0).sum(), "kinds": kinds}
        )
        if judged.sample:
            prompt, reply = judged.sample
            if (extra := len(prompt) - _LONGEST_PROMPT) > 0:
                half = _LONGEST_PROMPT // 2
                prompt = f"{prompt[:half]}\n[{extra:,} characters left out here]\n{prompt[-half:]}"
            prompts.setdefault(prompt, {"name": name, "prompt": prompt, "reply": reply})
    return {"failures": failures, "prompts": list(prompts.values())}


def _correlation(judged: Judged) -> pd.DataFrame:
    """Of the commonest labels, over all labelled rows."""
    answers = judged.answers
    columns = np.argsort(-answers.support, kind="stable")[:_MOST_CORRELATED]
    truth = answers.indicator([labels for labels in answers.labels if labels is not None])
    names = [answers.classes.values[column] for column in columns]
    return pd.DataFrame(truth[:, columns].toarray(), columns=names).corr()
