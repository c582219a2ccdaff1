"""A fitted model at work: texts through the scorer, the sets, the LLM and the decision."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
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
from shortlist.pipeline.asking import Asker
from shortlist.pipeline.certifying import Certificate, certify
from shortlist.pipeline.compact import CompactAsker
from shortlist.pipeline.deciding import Exchange, decide
from shortlist.pipeline.estimate import Bill, Estimate
from shortlist.pipeline.fusion import FINAL, Fusion
from shortlist.pipeline.prompter import RowQuestion
from shortlist.pipeline.result import Result, TaskResult
from shortlist.pipeline.screening import Screener
from shortlist.pipeline.summary import Summary, Tally, summarise
from shortlist.pipeline.trust import ChangeDetector
from shortlist.pipeline.weighing import Weigher, Weighing, weight_key
from shortlist.retrievers.shots import Shot
from shortlist.scorers.base import Progress, no_progress

if TYPE_CHECKING:
    from shortlist.llm.client import LLM
    from shortlist.llm.lasting import LastingSession
    from shortlist.llm.session import Session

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
Judge = Weigher | Screener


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


def questions_of(judge: Judge) -> list[RowQuestion]:
    """All that it may ask, in order."""
    return [parts[0][1] for parts in islice(judge.questions(offline=True), judge.most_calls)]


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
        if self.options.back_off and not any(task.tree for task in model.tasks):
            raise ShortlistError(
                f"{option_name('back_off', True)} needs a single-label task whose classes have "
                f"parents. Fit the model with {option_name('classes')}, and give them there."
            )
        self.weighings, self.certificates = dict(weighings or {}), dict(certificates or {})
        self._was_prepared = bool(weighings)
        # One question for several tasks needs a reply that is held to a schema.
        structured = llm is not None and llm.structured and self.options.template is None
        strategy = self.options.strategy
        if strategy == "auto":
            strategy = "compact" if structured else "conf"
        kind = CompactAsker if strategy == "compact" else Asker
        self.asker = kind(model, replace(self.options, strategy=strategy), llm)
        self.prompters = self.asker.prompters
        self.detectors: dict[str, ChangeDetector] = {}
        self.preparing = threading.RLock()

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
        return self.asker.template.source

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
        fused = self.replace(decision="fused", max_error=None)
        with fused.start(progress) as run:
            known = fused.recall_weighings().values()
            # One that lost its weight by changing is never asked again, so this is its way back.
            run.prepare(again=fused.generation > 0 and not any(own.weight for own in known))
        self.weighings, names = fused.weighings, [task.name for task in self.model.tasks]
        weights = {
            weight_key(self.asker, names.index(name)): asdict(weighing)
            for name, weighing in self.weighings.items()
            if self.llm.persistent and not weighing.spoilt
        }
        return replace(self.model, weights=self.model.weights | weights)

    def weighing_summaries(self) -> dict[str, dict[str, Any]]:
        name = self.llm.name if self.llm else ""
        return {task: weighing.summary(name) for task, weighing in self.weighings.items()}

    def recall_weighings(self) -> dict[str, Weighing]:
        """Those that are known here, in the model or in the journal. Nothing is asked."""
        for number in self.asker.asked if self.fuses else ():
            if self.llm and (name := self.model.tasks[number].name) not in self.weighings:
                key = weight_key(self.asker, number)
                found = filter(None, [self.model.weights.get(key), self.llm.recall(key)])
                if newest := max(found, key=lambda own: own.get("generation", 0), default=None):
                    self.weighings[name] = Weighing(**newest)
        return self.weighings

    @property
    def generation(self) -> int:
        return max((own.generation for own in list(self.weighings.values())), default=0)

    def fusions(self, unweighed: Fusion = Fusion()) -> list[Fusion]:  # noqa: B008 (it is frozen)
        """How each task's replies count."""
        if self.options.decision == "llm":
            return [FINAL] * len(self.model.tasks)
        known = [self.weighings.get(task.name) for task in self.model.tasks]
        return [weighing.fusion if weighing else unweighed for weighing in known]

    def questions(
        self,
        texts: Sequence[str],
        fusions: Sequence[Fusion | None],
        tally: Tally | None = None,
        *,
        offline: bool = True,
        look_up: bool = True,
    ) -> Iterator[tuple[Scored, list[list[RowQuestion]]]]:
        """Each scored batch, and each task's questions about it. Nothing is asked.

        A task whose fusion is None has a question for every row.
        """
        if self.llm and self.options.ask == "all":
            fusions = [None] * len(fusions)
        asking = self.llm and not offline and any(own is None or own.weight for own in fusions)
        skipped = [(tally or Tally())[task.name, "skipped"] for task in self.model.tasks]
        for part in batches(texts, _ASKING_BATCH_ROWS if asking else BATCH_ROWS):
            scored = self.model.score(part, look_up)
            questions = self.asker.about(scored, fusions, skipped, offline)
            yield replace(scored, similarity=np.empty(0)), questions  # too large to keep waiting

    def prompts(self, texts: Sequence[str]) -> list[list[list[str]]]:
        """For each task and text, the prompts that asking on every row would send."""
        found: list[list[list[str]]] = [[[] for _ in texts] for _ in self.prompters]
        start = 0
        for scored, by_task in self.questions(texts, [None] * len(found), look_up=False):
            for questions, rows in zip(by_task, found, strict=True):
                for asked in questions:
                    if asked.question.prompt not in rows[start + asked.row]:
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

    def unweighed(self, or_spoilt: bool = False) -> list[list[int]]:
        """The groups of tasks on which the LLM has yet to be weighed."""
        weighings, tasks = self.recall_weighings().items(), self.model.tasks
        or_spoilt &= not self._was_prepared  # workers must all use the driver's weights
        known = {name for name, own in weighings if not (or_spoilt and own.badly_spoilt)}
        units = self.asker.units if self.fuses else []
        return [unit for unit in units if any(tasks[number].name not in known for number in unit)]

    def judge(self, unit: list[int], texts: Sequence[str] = ()) -> Judge:
        """What weighs the LLM on these tasks or, for want of labels, screens it on `texts`."""
        tasks = [self.model.tasks[number] for number in unit]
        if any(len(task.tuning.rows) and not task.barely_tuned for task in tasks):
            return Weigher(self.asker, unit)
        return Screener(self.asker, unit, texts)

    def estimate(self, chunks: Iterable[Sequence[str]]) -> Estimate:
        """What a job would ask and cost. Least and most differ until the LLM is weighed."""
        units, chunks = self.unweighed(), iter(chunks)
        first = next(chunks, [])
        least, most = Bill(self.llm, self.generation), Bill(self.llm, self.generation)
        for unit in units:
            questions = questions_of(self.judge(unit, first))
            least.add(questions[: self.asker.looks[0][0]])
            most.add(questions)
        doubtful = {number for unit in units for number in unit if self.options.ask != "all"}
        weighing_calls = [least.calls, most.calls]
        held = self.model.calibration_rows.texts if self.options.max_error is not None else []
        rows, sample = -len(held), None
        for texts in chain([held, first], chunks):
            rows += len(texts)
            for _, by_task in self.questions(texts, self.fusions(FINAL), look_up=texts is not held):
                for number, questions in enumerate(by_task):
                    most.add(questions)
                    least.add([] if number in doubtful else questions)
                    sample = sample or (questions[0].question.prompt if questions else None)
        return least.up_to(most, rows, weighing_calls, len(held), sample)


class Run:
    """One job's counts and budget. Leaving its `with` cancels the LLM calls not yet made."""

    def __init__(
        self, pipeline: Pipeline, progress: Progress, session: "Session | LastingSession | None"
    ) -> None:
        self.pipeline, self.tally, self._progress = pipeline, Tally(), progress
        self._own = ExitStack()
        if session is None and pipeline.llm:
            session = self._own.enter_context(pipeline.llm.session())
        self._session, self.usage = session, session.usage if session else Usage()
        self._weighing_calls, self._prepared = 0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._own.close()

    @property
    def needs_batches(self) -> bool:
        return self._session is not None and self._session.needs_batches

    def batched(self, work: Callable[["Run"], object]) -> AbstractContextManager[None]:
        """In batch mode, fetch all that `work` asks of a run, for the same work in the block."""
        if self._session is None or not self.needs_batches:
            return nullcontext()
        from shortlist.llm.batches import collected

        own, known = self.pipeline, dict(self.pipeline.recall_weighings())

        def rehearse() -> None:
            fresh = Pipeline(own.model, own.options, own.llm, known, own.certificates)
            work(run := Run(fresh, no_progress, self._session))
            self._weighing_calls += run._weighing_calls

        return collected([self._session], rehearse, self._progress)

    def prepare(self, config: Any = None, again: bool = False, texts: Sequence[str] = ()) -> None:
        """Weigh the LLM and certify the error bound, where that has not been done, or `again`.

        `texts` are the job's first. A model with no labelled rows screens the LLM on them.
        """
        pipeline, max_error = self.pipeline, self.pipeline.options.max_error
        with self.batched(lambda run: run.prepare(None, again, texts)), pipeline.preparing:
            before, units = self.usage.calls, pipeline.unweighed(or_spoilt=not self._prepared)
            self._prepared = True
            generation = pipeline.generation + again
            for unit in pipeline.asker.units if again else units:
                self.weigh(unit, pipeline.judge(unit, texts), generation, config)
            self._weighing_calls += self.usage.calls - before
            if again or (units and self.usage.calls > before):
                pipeline.certificates, pipeline.detectors = {}, {}
            if max_error is not None and not pipeline.certificates:
                rows = pipeline.model.calibration_rows
                waiting = self._ask(rows.texts, [config] * len(rows), Tally(), look_up=False)
                passing_all, found = [0.0] * len(pipeline.prompters), {}
                for own in self._decide(rows.texts, waiting, Tally(), passing_all).tasks:
                    truth = own.task.encode(rows.labels[own.task.name])
                    found[own.task.name] = certify(own, truth, max_error, pipeline.options.back_off)
                pipeline.certificates = found

    def classify(
        self, texts: Sequence[str], configs: Sequence[Any] | None = None, prepare: bool = True
    ) -> Result:
        """`configs` holds a LangChain config for each text."""
        with self.batched(lambda run: run.classify(texts, prepare=prepare)):
            if texts and prepare:
                self.prepare(configs[0] if configs else None, texts=texts)
            return self._decide(texts, self._ask(texts, configs, self.tally), self.tally)

    def stream(self, chunks: Iterable[Sequence[str]]) -> Iterator[Result]:
        """A result for each chunk. The next is read and scored while the LLM works on this one."""
        chunks, waiting = list(chunks) if self.needs_batches else chunks, None
        with self.batched(lambda run: deque(run.stream(chunks), 0)):
            for texts in chunks:
                if texts:
                    self.prepare(texts=texts)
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
        fusions, generation = pipeline.fusions(), pipeline.generation
        for scored, by_task in pipeline.questions(
            texts, fusions, tally, offline=False, look_up=look_up
        ):
            questions = list(chain.from_iterable(by_task))
            own = [configs[start + asked.row] for asked in questions] if configs else None
            futures = iter(self._submit(questions, own, generation))
            waiting.append((scored, [[(asked, next(futures)) for asked in own] for own in by_task]))
            start += len(scored.texts)
        return waiting

    def _submit(
        self, questions: list[RowQuestion], configs: Sequence[Any] | None, generation: int
    ) -> list[Future[Reply]]:
        """A reply to come for each. The parts of one question share theirs."""
        if not questions or self._session is None:
            return []
        places = {id(asked.question): n for n, asked in enumerate(questions) if asked.fits}
        sent = [questions[n].question for n in places.values()]
        sent = (
            [replace(question, generation=generation) for question in sent] if generation else sent
        )
        futures = self._session.submit(sent, configs and [configs[n] for n in places.values()])
        by_id, too_long = dict(zip(places, futures, strict=True)), Future[Reply]()
        too_long.set_result(Reply(failure="too_long"))
        return [by_id.get(id(asked.question), too_long) for asked in questions]

    def _decide(
        self,
        texts: Sequence[str],
        waiting: list[tuple[Scored, Pending]],
        tally: Tally,
        thresholds: list[float] | None = None,
    ) -> Result:
        pipeline, parts = self.pipeline, []
        heard = [
            (scored, [[(asked, future.result()) for asked, future in own] for own in pending])
            for scored, pending in waiting
        ]
        if any(any(exchanges) for _, exchanges in heard) and pipeline.fuses:
            self._check_trust(heard)
        thresholds = thresholds or [own.threshold for own in pipeline.certificates.values()]
        for scored, exchanges in heard:
            parts.append(
                decide(pipeline.prompters, pipeline.fusions(), thresholds, scored, exchanges)
            )
            tally.count(pipeline.model, scored, parts[-1])
        tasks = [TaskResult.joined(of_task) for of_task in zip(*parts, strict=True)]
        return Result(pipeline.model, pipeline.options, texts, tasks, tally, self.summary)

    def _check_trust(self, heard: list[tuple[Scored, list[list[Exchange]]]]) -> None:
        """Weigh again before these replies count, if they are unlike those that were weighed."""
        pipeline = self.pipeline
        with pipeline.preparing:
            if pipeline.llm and any(self._alarms(*batch) for batch in heard):
                self.usage.note(
                    f"{pipeline.llm.name} no longer answers as it did when it was weighed. Its "
                    "model may have changed, so it is weighed again."
                )
                self.prepare(again=True, texts=[t for scored, _ in heard for t in scored.texts])

    def _alarms(self, scored: Scored, by_task: list[list[Exchange]]) -> bool:
        pipeline = self.pipeline
        for prompter, probabilities, exchanges in zip(
            pipeline.prompters, scored.probabilities, by_task, strict=True
        ):
            weighing = pipeline.weighings.get(name := prompter.task.name, Weighing())
            detector = pipeline.detectors.setdefault(name, ChangeDetector(weighing.agreement))
            for asked, reply in exchanges if weighing.weight else ():
                answer = prompter.read(asked, reply)
                # Likelihoods come from an embedded model, which nobody can swap.
                if answer.evidence is not None and not answer.graded:
                    prior = prompter.prior(probabilities, asked)
                    if detector.alarmed_by(prior, int(answer.evidence.argmax())):
                        return True
        return False

    def weigh(self, unit: list[int], judge: Judge, generation: int = 0, config: Any = None) -> None:
        pipeline, llm, done = self.pipeline, self.pipeline.llm, 0
        assert llm is not None
        names = [pipeline.model.tasks[number].name for number in unit]
        step, most = f"{judge.doing} {llm.name} on {' and '.join(names)}", judge.most_calls
        bill = Bill(llm, generation)
        bill.add(questions_of(judge))
        if bill.calls:
            logger.warning("%s: at most %s, %s.", step, bill.in_words(), judge.rows_used)

        def ask(questions: list[RowQuestion]) -> list[Reply]:
            nonlocal done
            futures = self._submit(questions, [config] * len(questions), generation)
            for future in futures:
                future.result()
                self._progress(step, done := done + 1, most)
            return [future.result() for future in futures]

        found = judge.weigh(ask)
        self._progress(step, done, done)
        for number, name in zip(unit, names, strict=True):
            weighing = replace(found.get(number, Weighing()), generation=generation)
            pipeline.weighings[name] = weighing
            if not weighing.spoilt:
                llm.remember(weight_key(pipeline.asker, number), asdict(weighing))
