"""What a job would ask and cost, found without sending anything."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from shortlist.pipeline.prompter import Case
from shortlist.pipeline.run import Run
from shortlist.pipeline.weighing import LOOKS, MOST_CALLS

_REPLY_OVERHEAD_TOKENS = 6  # the JSON around a label, or an end marker


@dataclass
class _Bill:
    run: Run
    calls: int = 0
    cached: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seen: set[int] = field(default_factory=set)

    def add(self, cases: Iterable[Case], names: Sequence[str]) -> None:
        llm, session = self.run.llm, self.run.session
        if llm is None or session is None:
            return
        for case in cases:
            if not case.fits or hash(case.question) in self.seen:
                continue
            self.seen.add(hash(case.question))
            if session.recorded([case.question])[0]:
                self.cached += 1
                continue
            self.calls += 1
            self.prompt_tokens += llm.count_tokens(case.question.prompt)
            self.reply_tokens += llm.count_tokens(names[case.options[0]]) + _REPLY_OVERHEAD_TOKENS


def estimate(run: Run, chunks: Iterable[Sequence[str]]) -> dict[str, Any]:
    """Each figure is [least, most]. They differ while the LLM has not been weighed."""
    least, most, settings = _Bill(run), _Bill(run), run.settings
    reaches, certain = [], []
    for prompter in run.prompters:
        fused = run.llm is not None and settings.decision == "fused"
        weighing = run.weights.known(prompter) if run.weights and fused else None
        if fused and weighing is None:
            trial = list(islice(run.questions.trial(prompter).cases(), MOST_CALLS))
            least.add(trial[: LOOKS[0][0]], prompter.names)
            most.add(trial, prompter.names)
        reaches.append(run.questions.reach(weighing.fusion if weighing else None))
        certain.append(not fused or weighing is not None or settings.ask == "all")
    weighing_calls = [least.calls, most.calls]

    calibration = run.model.calibration_rows.texts if settings.max_error is not None else []
    rows, sample = -len(calibration), None
    for texts in chain([calibration], chunks):
        rows += len(texts)
        for _, by_task in run.questions.cases(texts, reaches):
            for prompter, cases, is_certain in zip(run.prompters, by_task, certain, strict=True):
                most.add(cases, prompter.names)
                least.add(cases if is_certain else [], prompter.names)
                if cases and sample is None:
                    sample = cases[0].question.prompt
    costs = [run.llm and run.llm.price(b.prompt_tokens, b.reply_tokens) for b in (least, most)]
    return {
        "rows": rows,
        "llm": run.llm and run.llm.name,
        "calls": [least.calls, most.calls],
        "weighing_calls": weighing_calls,
        "calibration_rows": len(calibration),
        "cached": most.cached,
        "prompt_tokens": [least.prompt_tokens, most.prompt_tokens],
        "reply_tokens": [least.reply_tokens, most.reply_tokens],
        "cost": None if costs[0] is None else costs,
        "sample_prompt": sample,
    }
