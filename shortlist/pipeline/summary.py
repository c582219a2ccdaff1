"""Counts over the rows of a job, and its summary as plain JSON values."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

import numpy as np

from shortlist.llm.usage import Usage
from shortlist.model.model import Model, Scored
from shortlist.pipeline.certifying import Certificate
from shortlist.pipeline.deciding import TaskResult
from shortlist.pipeline.weighing import Weighing

_DRIFT_ALPHA = 0.02
DRIFT_WARNING = (
    "These texts show drift: they score lower than the calibration rows did, so the stated "
    "coverage may not hold. Label a random sample of them, and run `shortlist calibrate` on it."
)


class TaskSummary(TypedDict):
    coverage: float | None
    guarantee: str
    mean_set_size: float | None
    empty_set_share: float | None
    asked: int
    skipped: dict[str, int]
    from_llm: int
    changed_by_llm: int
    failures: dict[str, int]
    mean_prompt_chars: float | None
    prompt_chars_per_row: float | None
    cut_share: float | None
    review_share: float | None
    review_reasons: dict[str, int]
    unreviewed_error: float | None  # on the calibration rows that would pass
    unreviewed_rows: int | None  # how many those are
    weighing: dict[str, Any] | None  # the fields of `Weighing`, and "text"
    max_error: dict[str, Any] | None  # those of `Certificate`, and "text"
    backed_off: NotRequired[int]  # rows whose answer is an ancestor, if there are any
    no_evidence_share: NotRequired[float | None]


class Summary(TypedDict):
    rows: int
    llm: str | None
    calls: int
    weighing_calls: int
    requests: int
    cached: int
    prompt_tokens: int
    reply_tokens: int
    cost: float | None
    drift: bool
    tasks: dict[str, TaskSummary]
    notes: list[str]
    warnings: list[str]


@dataclass
class Tally:
    """Named counters: "rows" and "familiarity", and (task, kind) for each task's. They add up."""

    counters: defaultdict[object, Counter] = field(default_factory=lambda: defaultdict(Counter))

    def __getitem__(self, name: object) -> Counter:
        return self.counters[name]

    def count(self, model: Model, scored: Scored, results: Sequence[TaskResult]) -> None:
        present = ~scored.blank
        self["rows"].update(all=len(present), with_text=int(present.sum()))
        self._bin("familiarity", model.familiarity.count_below(scored.nearest[present]))
        for own in results:
            task, sizes = own.task, own.sets.sum(axis=1)[present]
            sent = [asked for asked, _ in own.exchanges if asked.fits]
            prompts = {id(asked.question): asked.question.prompt for asked in sent}
            changed = (task.predict(own.scored) != own.predictions).T
            self[task.name, "counts"].update(
                set_members=int(sizes.sum()),
                empty_sets=int((sizes == 0).sum()),
                questions=len(prompts),
                whole_prompt_chars=sum(map(len, prompts.values())),
                prompt_chars=round(sum(len(q.question.prompt) * q.share for q in sent)),
                cut=len({id(asked.question) for asked in sent if asked.cut}),
                asked=len({asked.row for asked in sent}),
                backed_off=int((own.rungs > 0).sum()),
                from_llm=int(own.from_llm.sum()),
                changed=int((np.atleast_2d(changed).any(axis=0) & own.from_llm).sum()),
            )
            self[task.name, "failures"].update(filter(None, own.failures.tolist()))
            self[task.name, "reasons"].update(filter(None, own.reasons.tolist()))
            if task.calibration is not None:
                top = own.scored.max(axis=1)[present]
                self._bin((task.name, "drift"), task.calibration.drift.count_below(top))

    def shows_drift(self, model: Model) -> bool:
        tests = [(model.familiarity, self["familiarity"])] + [
            (task.calibration.drift, self[task.name, "drift"])
            for task in model.tasks
            if task.calibration is not None
        ]
        rows, alpha = self["rows"]["with_text"], _DRIFT_ALPHA / len(tests)
        return any(
            test.drifted(np.array([bins[n] for n in sorted(bins)]), rows, alpha)
            for test, bins in tests
        )

    def _bin(self, name: object, counts: np.ndarray) -> None:
        self[name].update(dict(enumerate(counts.tolist())))


def summarise(
    model: Model,
    tally: Tally,
    usage: Usage,
    llm: str | None,
    weighings: Mapping[str, Weighing],
    weighing_calls: int,
    certificates: Mapping[str, Certificate],
) -> Summary:
    drifted = tally.shows_drift(model)
    tasks, warnings = {}, [DRIFT_WARNING] if drifted else []
    rows, with_text = tally["rows"]["all"], tally["rows"]["with_text"]
    for name, report in model.report["tasks"].items():
        counts, reasons = tally[name, "counts"], tally[name, "reasons"]
        weighing, certificate = weighings.get(name), certificates.get(name)
        with_sets = with_text if report["coverage"] else 0
        bound = certificate.summary(1 - reasons.total() / max(1, rows)) if certificate else None
        if bound and bound["threshold"] is None:
            warnings.append(f"{name}: {bound['text']}")
        tasks[name] = TaskSummary(
            coverage=report["coverage"],
            guarantee=report["guarantee"],
            mean_set_size=_ratio(counts["set_members"], with_sets),
            empty_set_share=_ratio(counts["empty_sets"], with_sets),
            asked=counts["asked"],
            skipped=dict(+tally[name, "skipped"]),
            from_llm=counts["from_llm"],
            changed_by_llm=counts["changed"],
            failures=dict(tally[name, "failures"]),
            mean_prompt_chars=_ratio(counts["whole_prompt_chars"], counts["questions"]),
            prompt_chars_per_row=_ratio(counts["prompt_chars"], rows),
            cut_share=_ratio(counts["cut"], counts["questions"]),
            review_share=_ratio(reasons.total(), rows),
            review_reasons=dict(reasons),
            unreviewed_error=certificate.error if certificate else report.get("unreviewed_error"),
            unreviewed_rows=certificate.passed if certificate else report.get("unreviewed_rows"),
            weighing=weighing.summary(str(llm)) if weighing else None,
            max_error=bound,
        )
        if counts["backed_off"]:
            tasks[name]["backed_off"] = counts["backed_off"]
            if not certificate:  # the report's figures are those of labels
                tasks[name]["unreviewed_error"] = tasks[name]["unreviewed_rows"] = None
        if counts["evidence_sought"]:
            tasks[name]["no_evidence_share"] = _ratio(counts["no_evidence"], with_text)
    return Summary(
        rows=rows,
        llm=llm,
        calls=usage.calls,
        weighing_calls=weighing_calls,
        requests=usage.requests,
        cached=usage.cached,
        prompt_tokens=usage.prompt_tokens,
        reply_tokens=usage.reply_tokens,
        cost=usage.cost,
        drift=drifted,
        tasks=tasks,
        notes=list(usage.notes),
        warnings=warnings,
    )


def _ratio(count: int, total: int) -> float | None:
    return count / total if total else None
