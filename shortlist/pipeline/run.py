"""One job: texts through the scorer, the sets, the LLM and the decision."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from shortlist.llm.backends.base import Reply
from shortlist.llm.usage import Usage
from shortlist.model.model import Model
from shortlist.options import PromptOptions
from shortlist.pipeline.certifying import Certificate, certify
from shortlist.pipeline.deciding import Batch, Policy, decide
from shortlist.pipeline.memory import Memory
from shortlist.pipeline.outcome import TaskOutcome, concatenate
from shortlist.pipeline.prompter import Case
from shortlist.pipeline.questions import Questions
from shortlist.pipeline.summary import summarise
from shortlist.pipeline.tally import Tally
from shortlist.pipeline.weighing import Weighing
from shortlist.pipeline.weights import Weights
from shortlist.process import rare_collections
from shortlist.scorers.base import Progress, no_progress

if TYPE_CHECKING:
    from shortlist.llm.client import LLM


@dataclass
class Plan:
    """What is settled once, before the first row. Workers can be handed a copy."""

    weighings: dict[str, Weighing] = field(default_factory=dict)
    certificates: dict[str, Certificate] = field(default_factory=dict)
    weighing_calls: int = 0


@dataclass(frozen=True)
class _Started:
    """Batches whose questions, task by task, are with the LLM."""

    batches: list[tuple[Batch, list[list[tuple[Case, Future[Reply]]]]]]
    policies: list[Policy]
    tally: Tally


class Run:
    """A context manager with the job's own counts and budget.

    With `offline`, no server is contacted, and nothing may be asked.
    Without `weigh`, an LLM that has not been weighed has no weight.
    """

    def __init__(
        self,
        model: Model,
        settings: PromptOptions,
        llm: "LLM | None",
        memory: Memory,
        *,
        plan: Plan | None = None,
        progress: Progress = no_progress,
        offline: bool = False,
        weigh: bool = True,
    ) -> None:
        self.model, self.settings, self.llm, self.tally = model, settings, llm, Tally()
        self.questions = Questions(model, settings, llm, offline)
        self.prompters = self.questions.prompters
        self.weights = Weights(self.questions, llm, memory) if llm else None
        self.session = llm.session() if llm else None
        self.usage = self.session.usage if self.session else Usage()
        self._memory, self._plan, self._progress = memory, plan, progress
        self._config: Any = None  # for calls that belong to no row, such as the weighing
        self._held = ExitStack()
        if not weigh:
            self._plan = self._known_plan()

    def __enter__(self) -> Self:
        self._held.enter_context(rare_collections)
        if self.session:
            self._held.enter_context(self.session)
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def outcomes(
        self, texts: Sequence[str], configs: Sequence[Any] | None = None
    ) -> list[TaskOutcome]:
        """An outcome for each task. `configs` holds a LangChain config for each text."""
        self._config = configs[0] if configs else None
        return self._finish(self._start(texts, self._policies(bool(texts)), self.tally, configs))

    def stream(self, chunks: Iterable[Sequence[str]]) -> Iterator[list[TaskOutcome]]:
        """`outcomes` for each chunk. The next is read and scored while the LLM works on this."""
        waiting = None
        for texts in chunks:
            started = self._start(texts, self._policies(bool(texts)), self.tally)
            if waiting is not None:
                yield self._finish(waiting)
            waiting = started
        if waiting is not None:
            yield self._finish(waiting)

    def summary(self) -> dict[str, Any]:
        name = self.llm.name if self.llm else None
        return summarise(self.model, self._plan or Plan(), self.tally, self.usage, name)

    @property
    def plan(self) -> Plan:
        """Weighs the LLM and certifies the error bound, where that has not been done."""
        if self._plan is None:
            with self._memory.lock:
                plan = Plan()
                if self.weights and self.settings.decision == "fused":
                    plan.weighings = {
                        p.task.name: self.weights.known(p)
                        or self.weights.learn(p, self._submit, self._progress)
                        for p in self.prompters
                    }
                    plan.weighing_calls = self.usage.calls
                if self.settings.max_error is not None:
                    plan.certificates = self._certificates(plan, self.settings.max_error)
                self._plan = plan
        return self._plan

    def _known_plan(self) -> Plan:
        """A plan that takes no LLM call."""
        known = {p.task.name: self.weights and self.weights.known(p) for p in self.prompters}
        plan = Plan({name: weighing for name, weighing in known.items() if weighing})
        if self.llm is None and self.settings.max_error is not None:
            plan.certificates = self._certificates(plan, self.settings.max_error)
        return plan

    def _policies(self, needed: bool = True, plan: Plan | None = None) -> list[Policy]:
        plan = plan or (self.plan if needed else Plan())
        fused = self.settings.decision == "fused"
        return [
            Policy(
                plan.weighings.get(task.name, Weighing()).fusion if fused else None,
                plan.certificates[task.name].threshold if plan.certificates else None,
            )
            for task in self.model.tasks
        ]

    def _start(
        self,
        texts: Sequence[str],
        policies: list[Policy],
        tally: Tally,
        configs: Sequence[Any] | None = None,
    ) -> _Started:
        started, start = [], 0
        for batch, cases in self.questions.cases(
            texts, [self.questions.reach(p.fusion) for p in policies], tally
        ):
            own = configs and configs[start : start + len(batch.blank)]
            started.append((batch, [self._submit(of_task, own) for of_task in cases]))
            start += len(batch.blank)
        return _Started(started, policies, tally)

    def _submit(
        self, cases: list[Case], configs: Sequence[Any] | None = None
    ) -> list[tuple[Case, Future[Reply]]]:
        if not cases or self.session is None:
            return []
        fitting = [case for case in cases if case.fits]
        futures = iter(
            self.session.submit(
                [case.question for case in fitting],
                [configs[case.row] if configs else self._config for case in fitting],
            )
        )
        too_long: Future[Reply] = Future()
        too_long.set_result(Reply(failure="too_long"))
        return [(case, next(futures) if case.fits else too_long) for case in cases]

    def _finish(self, started: _Started) -> list[TaskOutcome]:
        parts = []
        for batch, asked in started.batches:
            exchanges = [[(case, future.result()) for case, future in task] for task in asked]
            parts.append(decide(self.model, self.prompters, started.policies, batch, exchanges))
            started.tally.count(self.model, batch, parts[-1])
        return [concatenate(of_task) for of_task in zip(*parts, strict=True)]

    def _certificates(self, plan: Plan, max_error: float) -> dict[str, Certificate]:
        keys = [self.weights and self.weights.key(prompter) for prompter in self.prompters]
        key = repr((keys, self.settings, plan.weighings))
        if key not in self._memory.certificates:
            rows = self.model.calibration_rows
            open_policies = [replace(p, passes_from=0.0) for p in self._policies(plan=plan)]
            outcomes = self._finish(self._start(rows.texts, open_policies, Tally()))
            self._memory.certificates[key] = {
                o.task.name: certify(o, o.task.encode(rows.labels[o.task.name]), max_error)
                for o in outcomes
            }
        return self._memory.certificates[key]
