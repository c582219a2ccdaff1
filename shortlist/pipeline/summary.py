"""A job's summary, as plain JSON values."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from shortlist.llm.usage import Usage
from shortlist.model.model import Model
from shortlist.model.task import Task
from shortlist.pipeline.tally import Tally

if TYPE_CHECKING:
    from shortlist.pipeline.run import Plan

_DRIFT_ALPHA = 0.02


def summarise(
    model: Model, plan: "Plan", tally: Tally, usage: Usage, llm: str | None
) -> dict[str, Any]:
    tasks = {task.name: _task_summary(model, task, plan, tally, llm) for task in model.tasks}
    drifted = has_drifted(model, tally)
    warnings = [DRIFT_WARNING] if drifted else []
    warnings += [
        f"{name}: {task['max_error']['text']}"
        for name, task in tasks.items()
        if task["max_error"] and task["max_error"]["threshold"] is None
    ]
    return {
        "rows": tally["rows"]["all"],
        "llm": llm,
        "calls": usage.calls,
        "weighing_calls": plan.weighing_calls,
        "requests": usage.requests,
        "cached": usage.cached,
        "prompt_tokens": usage.prompt_tokens,
        "reply_tokens": usage.reply_tokens,
        "cost": usage.cost,
        "drift": drifted,
        "tasks": tasks,
        "notes": list(usage.notes),
        "warnings": warnings,
    }


DRIFT_WARNING = (
    "These texts show drift: they score lower than the calibration rows did, so the stated "
    "coverage may not hold. Label a random sample of them, and run `shortlist calibrate` on it."
)


def has_drifted(model: Model, tally: Tally) -> bool:
    tests = [(model.familiarity, tally.bins("familiarity"))] + [
        (task.calibration.drift, tally.bins((task.name, "drift")))
        for task in model.tasks
        if task.calibration is not None
    ]
    rows = tally["rows"]["with_text"]
    return any(test.drifted(bins, rows, _DRIFT_ALPHA / len(tests)) for test, bins in tests)


def _task_summary(
    model: Model, task: Task, plan: "Plan", tally: Tally, llm: str | None
) -> dict[str, Any]:
    counts, report = tally[task.name, "counts"], model.report["tasks"][task.name]
    rows, with_text = tally["rows"]["all"], tally["rows"]["with_text"]
    reasons = tally[task.name, "reasons"]
    weighing, certificate = plan.weighings.get(task.name), plan.certificates.get(task.name)
    has_sets = task.calibration is not None
    return {
        "coverage": report["coverage"],
        "guarantee": report["guarantee"],
        "mean_set_size": _ratio(counts["set_members"], with_text) if has_sets else None,
        "empty_set_share": _ratio(counts["empty_sets"], with_text) if has_sets else None,
        "asked": counts["asked"],
        "skipped": dict(+tally[task.name, "skipped"]),
        "from_llm": counts["from_llm"],
        "changed_by_llm": counts["changed"],
        "failures": dict(tally[task.name, "failures"]),
        "mean_prompt_chars": _ratio(counts["prompt_chars"], counts["questions"]),
        "prompt_chars_per_row": _ratio(counts["prompt_chars"], rows),
        "cut_share": _ratio(counts["cut"], counts["questions"]),
        "review_share": _ratio(reasons.total(), rows),
        "review_reasons": dict(reasons),
        "unreviewed_error": certificate.error if certificate else report.get("unreviewed_error"),
        "weighing": weighing and asdict(weighing) | {"text": weighing.in_words(str(llm))},
        "max_error": certificate
        and asdict(certificate)
        | {
            "threshold": certificate.threshold if math.isfinite(certificate.threshold) else None,
            "text": certificate.in_words(_ratio(rows - reasons.total(), rows) or 0.0),
        },
    }


def _ratio(count: int, total: int) -> float | None:
    return count / total if total else None
