"""A fitted model at work: texts through the scorer, the sets, the LLM and the decision."""

import logging
import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import asdict, replace
from itertools import chain, islice
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shortlist.errors import ShortlistError, option_name, require_choice
from shortlist.llm.backends.base import Reply
from shortlist.llm.options import LLMOptions
from shortlist.llm.usage import Usage
from shortlist.model.file import load_model
from shortlist.model.model import BATCH_ROWS, Model, Scored, batches
from shortlist.options import FitOptions, PromptOptions
from shortlist.pipeline.certifying import Certificate, certify
from shortlist.pipeline.class_prompter import ClassPrompter
from shortlist.pipeline.deciding import decide
from shortlist.pipeline.estimate import Bill, Estimate
from shortlist.pipeline.fusion import Fusion
from shortlist.pipeline.label_prompter import LabelPrompter
from shortlist.pipeline.prompter import Answer, Prompter, RowQuestion
from shortlist.pipeline.result import Result, TaskResult
from shortlist.pipeline.summary import Summary, Tally, summarise
from shortlist.pipeline.weighing import (
    LOOKS,
    MOST_CALLS,
    Weighing,
    weigh,
    weighing_questions,
    weight_key,
)
from shortlist.retrievers.shots import Shot
from shortlist.scorers.base import Progress, no_progress

if TYPE_CHECKING:
    from shortlist.llm.client import LLM, Session

logger = logging.getLogger("shortlist")
_ASKING_BATCH_ROWS = 64  # small, so that an LLM always has work while the rest is scored
_OWN_LLM_PARAMETERS = ("base_url", "concurrency", "cache_dir")
PARAMETERS = (
    *FitOptions.declared(),
    *PromptOptions.declared(),
    *("llm", "llm_options", *_OWN_LLM_PARAMETERS),
)

# For each task, questions with their replies to come.
Pending = list[list[tuple[RowQuestion, Future[Reply]]]]


def llm_options_of(parameters: Mapping[str, Any]) -> LLMOptions:
    nested = dict(parameters.get("llm_options") or {})
    for name in nested:
        require_choice("LLM option", name, LLMOptions.declared())
    return LLMOptions.of({**parameters, **nested})


def open_llm(spec: Any, options: LLMOptions) -> "LLM | None":
    if spec is None or (isinstance(spec, str) and spec == "none"):
        return None
    from shortlist.llm.client import LLM

    return spec if isinstance(spec, LLM) else LLM(spec, options)


def load_with(path: str | PathLike[str], parameters: Mapping[str, Any]) -> Model:
    """A saved model, with those of `parameters` applied that bear on it."""
    for name in parameters:
        require_choice("parameter", name, PARAMETERS)
    return load_model(path, **{n: v for n, v in parameters.items() if n in FitOptions.declared()})


class Pipeline:
    """A model, its prompt options, an LLM and what has been learnt about it. Threads can share it.

    `weighings` and `certificates` are those of a prepared pipeline, to spare another the work.
    """

    def __init__(
        self,
        model: Model,
        options: PromptOptions | None = None,
        llm: "LLM | None" = None,
        weighings: Mapping[str, Weighing] | None = None,
        certificates: Mapping[str, Certificate] | None = None,
    ) -> None:
        self.model, self.llm = model, llm
        self.options = options or PromptOptions.of(model.prompt_options)
        self.weighings, self.certificates = dict(weighings or {}), dict(certificates or {})
        self.prompters: list[Prompter] = [
            (LabelPrompter if task.multi_label else ClassPrompter)(model, task, self.options, llm)
            for task in model.tasks
        ]
        self.preparing = threading.Lock()

    @classmethod
    def load(cls, path: str | PathLike[str], **parameters: Any) -> Self:
        """Takes the parameters of `shortlist.load`."""
        model = load_with(path, parameters)
        llm = open_llm(parameters.get("llm"), llm_options_of(parameters))
        return cls(model, PromptOptions.of(model.prompt_options | parameters), llm)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.options, self.llm, self.weighings, self.certificates)

    def replace(self, **changes: Any) -> Self:
        """A new pipeline with another `llm`, or other prompt options."""
        llm = changes.pop("llm", self.llm)
        return type(self)(self.model, replace(self.options, **changes), llm)

    @property
    def template_source(self) -> str:
        return self.prompters[0].template.source

    @property
    def fuses(self) -> bool:
        return self.llm is not None and self.options.decision == "fused"

    def start(self, progress: Progress = no_progress, session: "Session | None" = None) -> "Run":
        """One job. Runs that are given the same open `session` share its budget."""
        return Run(self, progress, session)

    def prepare(self, progress: Progress = no_progress) -> Self:
        """Weigh the LLM and certify the error bound now, and not before the first row."""
        with self.start(progress) as run:
            run.prepare()
        return self

    def run(self, texts: Sequence[str]) -> Result:
        with self.start() as run:
            return run.classify(texts)

    def weighed_model(self, progress: Progress = no_progress) -> Model:
        """The model with this LLM's weights in it, unless the LLM has no lasting identity."""
        if self.llm is None:
            raise ShortlistError(f"There is no LLM to weigh. Name one with {option_name('llm')}.")
        self.weighings = self.replace(decision="fused", max_error=None).prepare(progress).weighings
        weights = {
            weight_key(prompter, self.llm): asdict(self.weighings[prompter.task.name])
            for prompter in (self.prompters if self.llm.persistent else ())
        }
        return replace(self.model, weights=self.model.weights | weights)

    def weighing_summaries(self) -> dict[str, dict[str, Any]]:
        name = self.llm.name if self.llm else ""
        return {task: weighing.summary(name) for task, weighing in self.weighings.items()}

    def recall_weighings(self) -> dict[str, Weighing]:
        """Those that are known here, in the model or in the journal. Nothing is asked."""
        for prompter in self.prompters if self.llm and self.fuses else ():
            if self.llm and prompter.task.name not in self.weighings:
                key = weight_key(prompter, self.llm)
                if stored := self.model.weights.get(key) or self.llm.recall(key):
                    self.weighings[prompter.task.name] = Weighing(**stored)
        return self.weighings

    def fusions(self) -> list[Fusion | None]:
        """For each task. None: a valid reply is final. An LLM not yet weighed has no weight."""
        fused, tasks = self.options.decision == "fused", self.model.tasks
        return [self.weighings.get(t.name, Weighing()).fusion if fused else None for t in tasks]

    def swing(self, fusion: Fusion | None) -> float | None:
        """The lead, in log odds, up to which a row is worth asking about. None: every row is."""
        if self.llm is None:
            return 0.0
        if self.options.ask == "all":
            return None
        return fusion.swing if fusion else math.inf

    def questions(
        self,
        texts: Sequence[str],
        swings: Sequence[float | None],
        tally: Tally | None = None,
        *,
        offline: bool = True,
        look_up: bool = True,
    ) -> Iterator[tuple[Scored, list[list[RowQuestion]]]]:
        """Each scored batch, and each task's questions about it. Nothing is asked."""
        asking = not offline and self.llm is not None and any(swing != 0 for swing in swings)
        tally = tally or Tally()
        for part in batches(texts, _ASKING_BATCH_ROWS if asking else BATCH_ROWS):
            scored = self.model.score(part, look_up)
            questions = [
                prompter.about(scored, number, swing, tally[prompter.task.name, "skipped"], offline)
                for number, (prompter, swing) in enumerate(zip(self.prompters, swings, strict=True))
            ]
            yield replace(scored, similarity=np.empty(0)), questions  # too large to keep waiting

    def prompts(self, texts: Sequence[str]) -> list[list[list[str]]]:
        """For each task and text, the prompts that asking on every row would send."""
        found: list[list[list[str]]] = [[[] for _ in texts] for _ in self.prompters]
        start = 0
        for scored, by_task in self.questions(texts, [None] * len(found), look_up=False):
            for questions, rows in zip(by_task, found, strict=True):
                for asked in questions:
                    rows[start + asked.row].append(asked.question.prompt)
            start += len(scored.texts)
        return found

    def shots(self, number: int, text: str) -> tuple[Scored, list[Shot]]:
        """A text's scores, and the (training row, class) pairs that stand for one task's set."""
        scored = self.model.score([text], look_up=False)
        return scored, self.prompters[number].shots(scored, number)

    def explain(self, text: str, evidence: bool = False) -> dict[str, dict[str, Any]]:
        """For each task: the probabilities, set, prompts, replies and decision. Never weighs."""
        if not text:
            raise ShortlistError("The text is blank. Give a text to explain.")
        pipeline = self.replace(ask="all")
        weighings = pipeline.weighings = dict(self.recall_weighings())
        with pipeline.start() as run:
            # Certifying would take an LLM's calls, but without one it is free.
            pipeline.certificates = self.certificates
            result = run.classify([text], prepare=self.llm is None)
        return {
            own.task.name: result.explained(own, evidence)
            | {
                "prompts": prompts,
                "weight": weighings[own.task.name].weight if own.task.name in weighings else None,
            }
            for own, [prompts] in zip(result.tasks, self.prompts([text]), strict=True)
        }

    def estimate(self, chunks: Iterable[Sequence[str]]) -> Estimate:
        """What a job would ask and cost. Least and most differ until the LLM is weighed."""
        least, most, weighings = Bill(self.llm), Bill(self.llm), self.recall_weighings()
        swings, certain = [], []
        for prompter in self.prompters:
            weighing = weighings.get(prompter.task.name)
            if self.fuses and weighing is None:
                questions = list(islice(weighing_questions(prompter, offline=True), MOST_CALLS))
                least.add(questions[: LOOKS[0][0]], prompter.names)
                most.add(questions, prompter.names)
            swings.append(self.swing(weighing.fusion if weighing else None))
            certain.append(not self.fuses or weighing is not None or self.options.ask == "all")
        weighing_calls = [least.calls, most.calls]
        held = self.model.calibration_rows.texts if self.options.max_error is not None else []
        rows, sample = -len(held), None
        for texts in chain([held], chunks):
            rows += len(texts)
            for _, by_task in self.questions(texts, swings, look_up=texts is not held):
                for prompter, questions, sure in zip(self.prompters, by_task, certain, strict=True):
                    most.add(questions, prompter.names)
                    least.add(questions if sure else [], prompter.names)
                    sample = sample or (questions[0].question.prompt if questions else None)
        return least.up_to(most, rows, weighing_calls, len(held), sample)


class Run:
    """One job's counts and budget. Leaving its `with` cancels the LLM calls not yet made."""

    def __init__(self, pipeline: Pipeline, progress: Progress, session: "Session | None") -> None:
        self.pipeline, self.tally, self._progress = pipeline, Tally(), progress
        self._own = ExitStack()
        if session is None and pipeline.llm:
            session = self._own.enter_context(pipeline.llm.session())
        self._session, self.usage = session, session.usage if session else Usage()
        self._weighing_calls = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._own.close()

    def prepare(self, config: Any = None) -> None:
        """Weigh the LLM and certify the error bound, where the pipeline has not yet done so."""
        pipeline, llm, max_error = self.pipeline, self.pipeline.llm, self.pipeline.options.max_error
        with pipeline.preparing:
            before, known = self.usage.calls, pipeline.recall_weighings()
            for prompter in pipeline.prompters if pipeline.fuses else ():
                if llm and prompter.task.name not in known:
                    known[prompter.task.name] = self._weigh(prompter, llm, config)
            self._weighing_calls += self.usage.calls - before
            if max_error is not None and not pipeline.certificates:
                rows = pipeline.model.calibration_rows
                waiting = self._ask(rows.texts, [config] * len(rows), Tally(), look_up=False)
                passing_all = [0.0] * len(pipeline.prompters)
                for own in self._decide(rows.texts, waiting, Tally(), passing_all).tasks:
                    truth = own.task.encode(rows.labels[own.task.name])
                    pipeline.certificates[own.task.name] = certify(own, truth, max_error)

    def classify(
        self, texts: Sequence[str], configs: Sequence[Any] | None = None, prepare: bool = True
    ) -> Result:
        """`configs` holds a LangChain config for each text."""
        if texts and prepare:
            self.prepare(configs[0] if configs else None)
        return self._decide(texts, self._ask(texts, configs, self.tally), self.tally)

    def stream(self, chunks: Iterable[Sequence[str]]) -> Iterator[Result]:
        """A result for each chunk. The next is read and scored while the LLM works on this one."""
        waiting = None
        for texts in chunks:
            if texts:
                self.prepare()
            started = texts, self._ask(texts, None, self.tally)
            if waiting:
                yield self._decide(*waiting, self.tally)
            waiting = started
        if waiting:
            yield self._decide(*waiting, self.tally)

    def summary(self) -> Summary:
        pipeline = self.pipeline
        return summarise(
            pipeline.model,
            self.tally,
            self.usage,
            pipeline.llm.name if pipeline.llm else None,
            pipeline.weighings,
            self._weighing_calls,
            pipeline.certificates,
        )

    def _ask(
        self,
        texts: Sequence[str],
        configs: Sequence[Any] | None,
        tally: Tally,
        look_up: bool = True,
    ) -> list[tuple[Scored, Pending]]:
        pipeline, waiting, start = self.pipeline, [], 0
        swings = [pipeline.swing(fusion) for fusion in pipeline.fusions()]
        for scored, by_task in pipeline.questions(
            texts, swings, tally, offline=False, look_up=look_up
        ):
            pending = [
                self._submit(own, [configs[start + q.row] for q in own] if configs else None)
                for own in by_task
            ]
            waiting.append((scored, pending))
            start += len(scored.texts)
        return waiting

    def _submit(
        self, questions: list[RowQuestion], configs: Sequence[Any] | None
    ) -> list[tuple[RowQuestion, Future[Reply]]]:
        if not questions or self._session is None:
            return []
        fitting = [number for number, asked in enumerate(questions) if asked.fits]
        futures = iter(
            self._session.submit(
                [questions[n].question for n in fitting], configs and [configs[n] for n in fitting]
            )
        )
        too_long: Future[Reply] = Future()
        too_long.set_result(Reply(failure="too_long"))
        return [(asked, next(futures) if asked.fits else too_long) for asked in questions]

    def _decide(
        self,
        texts: Sequence[str],
        waiting: list[tuple[Scored, Pending]],
        tally: Tally,
        thresholds: list[float] | None = None,
    ) -> Result:
        pipeline, parts = self.pipeline, []
        thresholds = thresholds or [own.threshold for own in pipeline.certificates.values()]
        for scored, pending in waiting:
            exchanges = [[(asked, future.result()) for asked, future in own] for own in pending]
            parts.append(
                decide(pipeline.prompters, pipeline.fusions(), thresholds, scored, exchanges)
            )
            tally.count(pipeline.model, scored, parts[-1])
        tasks = [TaskResult.joined(of_task) for of_task in zip(*parts, strict=True)]
        return Result(pipeline.model, texts, tasks, tally, self.summary)

    def _weigh(self, prompter: Prompter, llm: "LLM", config: Any) -> Weighing:
        step, answers = f"Weighing {llm.name} on {prompter.task.name}", list[Answer]()
        logger.warning("%s: at most %d calls, on training rows, once.", step, MOST_CALLS)

        def ask(questions: list[RowQuestion]) -> list[Answer]:
            for asked, future in self._submit(questions, [config] * len(questions)):
                answers.append(prompter.read(asked, future.result()))
                self._progress(step, len(answers), MOST_CALLS)
            return answers[len(answers) - len(questions) :]

        weighing = weigh(prompter, ask)
        self._progress(step, len(answers), len(answers))
        if not weighing.spoilt:
            llm.remember(weight_key(prompter, llm), asdict(weighing))
        return weighing
