"""One job: its questions sent, its replies heard, and its rows decided and counted."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from shortlist.llm.backends.base import Reply
from shortlist.llm.usage import Usage
from shortlist.model.model import Scored
from shortlist.pipeline.certifying import certify
from shortlist.pipeline.deciding import Exchange, decide
from shortlist.pipeline.estimate import Bill
from shortlist.pipeline.planner import Judge, Planner, questions_of
from shortlist.pipeline.prompter import RowQuestion
from shortlist.pipeline.result import Result, TaskResult
from shortlist.pipeline.summary import Summary, Tally, summarise
from shortlist.pipeline.trust import ChangeDetector
from shortlist.pipeline.weighing import Weighing, weight_key
from shortlist.scorers.base import Progress, no_progress

if TYPE_CHECKING:
    from shortlist.llm.lasting import LastingSession
    from shortlist.llm.session import Session

logger = logging.getLogger("shortlist")

# For each task, questions with their replies to come.
Pending = list[list[tuple[RowQuestion, Future[Reply]]]]


class Run:
    """One job's counts and budget. Leaving its `with` cancels the LLM calls not yet made."""

    def __init__(
        self, pipeline: Planner, progress: Progress, session: "Session | LastingSession | None"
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
            fresh = Planner(own.model, own.options, own.llm, known, own.certificates)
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
            own = configs[start : start + len(scored.texts)] if configs else None
            waiting.append((scored, self._submit_by_task(by_task, own, generation)))
            start += len(scored.texts)
        return waiting

    def _submit_by_task(
        self, by_task: list[list[RowQuestion]], configs: Sequence[Any] | None, generation: int
    ) -> Pending:
        """One batch's questions, sent together since tasks may share one. `configs` are by row."""
        questions = list(chain.from_iterable(by_task))
        of_questions = [configs[asked.row] for asked in questions] if configs else None
        futures = iter(self._submit(questions, of_questions, generation))
        return [[(asked, next(futures)) for asked in own] for own in by_task]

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
