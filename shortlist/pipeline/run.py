"""One job: texts through the scorer, the sets, the LLM and the decision."""

import hashlib
import json
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shortlist.model.model import BATCH_ROWS, Model
from shortlist.pipeline.certifying import Certificate, certify
from shortlist.pipeline.class_prompter import ClassPrompter
from shortlist.pipeline.deciding import Batch, Policy, decide
from shortlist.pipeline.label_prompter import LabelPrompter
from shortlist.pipeline.memory import Memory
from shortlist.pipeline.outcome import TaskOutcome, concatenate
from shortlist.pipeline.prompter import Answer, Case, Prompter
from shortlist.pipeline.summary import summarise
from shortlist.pipeline.tally import Tally
from shortlist.pipeline.weighing import MOST_CALLS, Trial, Weighing
from shortlist.prompting.backends.base import Reply
from shortlist.prompting.fusion import Fusion
from shortlist.prompting.usage import Usage
from shortlist.retrievers.strategies import Queries, text_generator
from shortlist.scorers.base import Progress, no_progress
from shortlist.settings import Settings

if TYPE_CHECKING:
    from shortlist.prompting.client import LLM

logger = logging.getLogger("shortlist")
_FIRST_BATCH_ROWS = 64  # small, so that an LLM has work while the rest is scored
_MAY_PASS = {"timeout", "server_error", "truncated"}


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

    With `offline`, no server is contacted, and only `cases` and `known_weighing` may be used.
    Without `weigh`, an LLM that has not been weighed has no weight.
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        llm: "LLM | None",
        memory: Memory,
        *,
        plan: Plan | None = None,
        progress: Progress = no_progress,
        offline: bool = False,
        weigh: bool = True,
    ) -> None:
        self.model, self.settings, self.llm, self.tally = model, settings, llm, Tally()
        self.prompters = [
            (LabelPrompter if task.multi_label else ClassPrompter)(model, n, settings, llm, offline)
            for n, task in enumerate(model.tasks)
        ]
        self.session = llm.session() if llm else None
        self.usage = self.session.usage if self.session else Usage()
        self._memory, self._plan, self._progress = memory, plan, progress
        self._config: Any = None  # for calls that belong to no row, such as the weighing
        if not weigh:
            self._plan = self._known_plan()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.session:
            self.session.__exit__(*error)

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
                if self.llm and self.settings.decision == "fused":
                    plan.weighings = {p.task.name: self._weighing(p) for p in self.prompters}
                    plan.weighing_calls = self.usage.calls
                if self.settings.max_error is not None:
                    plan.certificates = self._certificates(plan, self.settings.max_error)
                self._plan = plan
        return self._plan

    def weighing_key(self, prompter: Prompter) -> str:
        """A hash of all that a weight depends on."""
        settings = replace(
            self.settings, template=None, decision="fused", ask="all", max_error=None
        )
        calibration = prompter.task.calibration
        parts = [
            self.model.fingerprint,
            prompter.task.name,
            calibration and [calibration.coverage, calibration.method],
            self.llm and [self.llm.identity, self.llm.options.context_window],
            asdict(settings),
            prompter.template.source,
        ]
        return hashlib.sha256(json.dumps(parts, default=int).encode()).hexdigest()

    def known_weighing(self, prompter: Prompter) -> Weighing | None:
        if self.llm is None:
            return None
        key = self.weighing_key(prompter)
        known = self._memory.weighings.get(key) or self._memory.stored.get(key)
        if known is None and (recalled := self.llm.recall(key)):
            return Weighing(**recalled)
        return known

    def trial(self, prompter: Prompter) -> Trial:
        return Trial(self.model, prompter, self._queries)

    def cases(
        self, texts: Sequence[str], reaches: Sequence[float | None], tally: Tally | None = None
    ) -> Iterator[tuple[Batch, list[list[Case]]]]:
        """Each batch, and each task's questions about it. A reach of None asks on every row."""
        start, size = 0, _FIRST_BATCH_ROWS if self.llm else BATCH_ROWS
        while True:
            part = texts[start : start + size]
            batch, similarity = self._score(part)
            yield (
                batch,
                [
                    self._task_cases(number, part, batch, similarity, reach, tally or Tally())
                    for number, reach in enumerate(reaches)
                ],
            )
            start, size = start + size, min(2 * size, BATCH_ROWS)
            if start >= len(texts):
                return

    def reach(self, fusion: Fusion | None) -> float | None:
        """The lead that a reply can overturn; where replies are final, any."""
        if self.llm is None:
            return 0.0
        if self.settings.ask == "all":
            return None
        return fusion.reach if fusion else math.inf

    def _known_plan(self) -> Plan:
        """A plan that takes no LLM call."""
        known = {p.task.name: self.known_weighing(p) for p in self.prompters}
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

    def _score(self, texts: Sequence[str]) -> tuple[Batch, np.ndarray]:
        blank = np.array([not text for text in texts], dtype=bool)
        scored = self.model.score([text or "?" for text in texts] or ["?"])
        probabilities = [array[: len(texts)] for array in scored.probabilities]
        sets = [array[: len(texts)] & ~blank[:, None] for array in scored.sets]
        return Batch(blank, scored.nearest[: len(texts)], probabilities, sets), scored.similarity

    def _queries(
        self, texts: Sequence[str], probabilities: np.ndarray, sets: np.ndarray, merit: np.ndarray
    ) -> Queries:
        seed = self.model.seed
        if self.settings.shots == "random":
            pool = merit.shape[1]
            merit = np.array([text_generator(t, seed + 1).random(pool, np.float32) for t in texts])
        return Queries(texts, probabilities, sets, np.ascontiguousarray(merit), seed)

    def _task_cases(
        self,
        number: int,
        texts: Sequence[str],
        batch: Batch,
        similarity: np.ndarray,
        reach: float | None,
        tally: Tally,
    ) -> list[Case]:
        prompter, present = self.prompters[number], ~batch.blank
        probabilities, sets = batch.probabilities[number], batch.sets[number]
        skipped = tally[prompter.task.name, "skipped"]
        if reach == 0 or not present.any():
            skipped["no_weight" if self.llm else "no_llm"] += int(present.sum())
            return []
        if reach is None:
            asked = prompter.everything(probabilities, sets)
        else:
            asked = prompter.doubtful(probabilities, sets, reach)
            doubtful, changeable = (
                int((mask.reshape(len(texts), -1).any(axis=1) & present).sum())
                for mask in (prompter.doubtful(probabilities, sets, math.inf), asked)
            )
            skipped.update(
                settled=int(present.sum()) - doubtful, out_of_reach=doubtful - changeable
            )
        asked[batch.blank] = False
        return prompter.cases(self._queries(texts, probabilities, sets, similarity), asked)

    def _start(
        self,
        texts: Sequence[str],
        policies: list[Policy],
        tally: Tally,
        configs: Sequence[Any] | None = None,
    ) -> _Started:
        started, start = [], 0
        for batch, cases in self.cases(texts, [self.reach(p.fusion) for p in policies], tally):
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

    def _weighing(self, prompter: Prompter) -> Weighing:
        assert self.llm is not None
        if known := self.known_weighing(prompter):
            return known
        step, done = f"Weighing {self.llm.name} on {prompter.task.name}", 0
        logger.warning("%s: at most %d calls, on training rows, once.", step, MOST_CALLS)

        def ask(cases: list[Case]) -> list[Answer]:
            nonlocal done
            answers = []
            for case, future in self._submit(cases):
                answers.append(prompter.read(case, future.result()))
                done += 1
                self._progress(step, done, MOST_CALLS)
            return answers

        key, weighing = self.weighing_key(prompter), self.trial(prompter).run(ask)
        self._progress(step, done, done)
        self._memory.weighings[key] = weighing
        if not _MAY_PASS & set(weighing.failures):
            self.llm.remember(key, asdict(weighing))
        return weighing

    def _certificates(self, plan: Plan, max_error: float) -> dict[str, Certificate]:
        keys = [self.weighing_key(prompter) for prompter in self.prompters]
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
