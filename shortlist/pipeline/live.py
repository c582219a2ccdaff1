"""A run that lasts as long as a server, and takes texts from many callers at once."""

import asyncio
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, compress, islice, pairwise
from typing import Any

import numpy as np

from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.backends.base import Reply
from shortlist.llm.lasting import LastingSession
from shortlist.llm.sender import BudgetSpent
from shortlist.model.model import Scored
from shortlist.options import ServiceLimits
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.prompter import RowQuestion
from shortlist.pipeline.result import Result
from shortlist.pipeline.run import Pending, Run
from shortlist.pipeline.summary import Summary, Tally
from shortlist.scorers.base import Progress, no_progress

# Callers are scored together up to this many texts: with more, each waits longer for little gain.
_TEXTS_TOGETHER = 64

Rows = list[dict[str, Any]]
# Scored batches, each with every task's questions about it.
Batches = list[tuple[Scored, list[list[RowQuestion]]]]


class QueueFull(RuntimeError):
    """Too many texts are waiting. The caller can try again soon."""


class LiveRun(Run):
    """One thread scores whatever texts are waiting, and at once decides for the callers who need
    no LLM. Another decides for the rest. A row whose reply does not come keeps the scorer's label.

    Call `prepare` first, and then `rows` from one event loop.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        build_rows: Callable[[Result], Rows],
        limits: ServiceLimits,
        progress: Progress = no_progress,
    ) -> None:
        self.lasting = LastingSession(pipeline.llm) if pipeline.llm else None
        super().__init__(pipeline, progress, self.lasting)
        if self.lasting:
            self._own.enter_context(self.lasting)
        self._scorer_thread = self._own.enter_context(ThreadPoolExecutor(1))
        self._llm_thread = self._own.enter_context(ThreadPoolExecutor(1))
        self._build_rows, self._limits = build_rows, limits
        self.queued = Counter({"scorer": 0, "llm": 0})  # texts
        self._callers: list[tuple[Sequence[str], asyncio.Future[Any]]] = []
        self._scoring: asyncio.Task[None] | None = None
        self._counting = threading.Lock()

    async def rows(self, texts: Sequence[str]) -> Rows:
        """Raises QueueFull where the texts would pass `max_queue`."""
        loop = asyncio.get_running_loop()
        with self._place_in("scorer", len(texts)):
            self._callers.append((texts, outcome := loop.create_future()))
            if self._scoring is None or self._scoring.done():
                self._scoring = loop.create_task(self._score_callers())
            rows, batches = await outcome
        if not batches:
            return rows
        with self._place_in("llm", len(texts)):
            waiting = await loop.run_in_executor(self._llm_thread, self._send, batches)
            futures = {future for _, own in waiting for _, future in chain.from_iterable(own)}
            with suppress(TimeoutError):  # This cancels the questions that have not been sent.
                replies = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
                await asyncio.wait_for(replies, self._limits.max_wait)
            return await loop.run_in_executor(self._llm_thread, self._hear, waiting)

    def summary(self) -> Summary:
        with self._counting:
            return super().summary()

    @contextmanager
    def _place_in(self, queue: str, texts: int) -> Iterator[None]:
        if self.queued[queue] and self.queued[queue] + texts > self._limits.max_queue:
            raise QueueFull(f"{self.queued[queue]:,} texts are waiting. Try again soon.")
        self.queued[queue] += texts
        try:
            yield
        finally:
            self.queued[queue] -= texts

    async def _score_callers(self) -> None:
        while self._callers:
            ends = np.cumsum([len(texts) for texts, _ in self._callers[:_TEXTS_TOGETHER]])
            count = max(1, int((ends <= _TEXTS_TOGETHER).sum()))
            callers, self._callers = self._callers[:count], self._callers[count:]
            outcomes = await asyncio.get_running_loop().run_in_executor(
                self._scorer_thread, self._score_each, [texts for texts, _ in callers]
            )
            for (_, future), outcome in zip(callers, outcomes, strict=True):
                if not future.cancelled():
                    failed = isinstance(outcome, Exception)
                    (future.set_exception if failed else future.set_result)(outcome)

    def _score_each(self, calls: list[Sequence[str]]) -> Sequence[Any]:
        """One caller's text must not make the others fail."""
        try:
            return self._score(calls)
        except Exception as error:
            if len(calls) == 1 or isinstance(error, JobStopped):
                return [error] * len(calls)
        return [self._score_each([texts])[0] for texts in calls]

    def _score(self, calls: list[Sequence[str]]) -> list[tuple[Rows, Batches]]:
        """For each caller, either the finished rows or the batches with questions."""
        pipeline, tally, texts = self.pipeline, Tally(), list(chain.from_iterable(calls))
        batches = list(pipeline.questions(texts, pipeline.fusions(), tally, offline=False))
        callers = np.repeat(np.arange(len(calls)), [len(own) for own in calls])
        asking = set()
        for own, (_, by_task) in zip(_split(callers, batches), batches, strict=True):
            asking |= {own[asked.row] for asked in chain.from_iterable(by_task)}
        settled = _select(batches, ~np.isin(callers, list(asking))) if asking else batches
        waiting: list[Any] = settled  # They have no questions, and so no replies to wait for.
        rows = iter(self._finish(waiting, tally) if settled else ())
        return [
            ([], _select(batches, callers == n))
            if n in asking
            else (list(islice(rows, len(own))), [])
            for n, own in enumerate(calls)
        ]

    def _send(self, batches: Batches) -> list[tuple[Scored, Pending]]:
        waiting = []
        for scored, by_task in batches:
            try:
                pending = self._submit_by_task(by_task, None, self.pipeline.generation)
            except (JobStopped, ShortlistError) as error:  # The journal cannot be read.
                self.usage.note(str(error))
                failed = _failed(error)
                pending = [[(asked, failed) for asked in own] for own in by_task]
            waiting.append((scored, pending))
        return waiting

    def _hear(self, waiting: list[tuple[Scored, Pending]]) -> Rows:
        assert self.lasting is not None
        try:
            if not self.lasting.check():
                self.prepare()  # An outage may have cut a second weighing short.
            return self._finish(_with_replies(waiting, _reply_or_failure), Tally())
        except (JobStopped, ShortlistError) as error:
            # The LLM has changed and cannot be weighed again now, so its replies do not count.
            failed = _failed(error)
            return self._finish(_with_replies(waiting, lambda _: failed), Tally())

    def _finish(self, waiting: list[tuple[Scored, Pending]], tally: Tally) -> Rows:
        pipeline, thresholds = self.pipeline, None
        if pipeline.options.max_error is not None and not pipeline.certificates:
            thresholds = [math.inf] * len(pipeline.prompters)  # until it is certified again
        texts = [text for scored, _ in waiting for text in scored.texts]
        rows = self._build_rows(self._decide(texts, waiting, tally, thresholds))
        with self._counting:
            for name, counts in tally.counters.items():
                self.tally[name].update(counts)
        return rows


def _split(values: np.ndarray, batches: Batches) -> list[np.ndarray]:
    ends = np.cumsum([0, *(len(scored.texts) for scored, _ in batches)])
    return [values[start:end] for start, end in pairwise(ends)]


def _select(batches: Batches, wanted: np.ndarray) -> Batches:
    """The batches, cut down to the rows that `wanted` marks."""
    selected = []
    for mask, (scored, by_task) in zip(_split(wanted, batches), batches, strict=True):
        if mask.any():
            places = (np.cumsum(mask) - 1).tolist()
            questions = [[q.at(places[q.row]) for q in own if mask[q.row]] for own in by_task]
            scored = replace(
                scored,
                texts=list(compress(scored.texts, mask)),
                blank=scored.blank[mask],
                nearest=scored.nearest[mask],
                probabilities=[own[mask] for own in scored.probabilities],
                sets=[own[mask] for own in scored.sets],
                known=[own[mask] for own in scored.known],
            )
            selected.append((scored, questions))
    return selected


def _with_replies(
    waiting: list[tuple[Scored, Pending]], reply: Callable[[Future[Reply]], Future[Reply]]
) -> list[tuple[Scored, Pending]]:
    return [
        (scored, [[(asked, reply(future)) for asked, future in own] for own in pending])
        for scored, pending in waiting
    ]


def _reply_or_failure(future: Future[Reply]) -> Future[Reply]:
    if future.cancelled() or not future.done():
        return _failed(TimeoutError())
    error = future.exception()
    return _failed(error) if error else future


def _failed(error: BaseException) -> Future[Reply]:
    kinds: dict[type, str] = {BudgetSpent: "budget_spent", TimeoutError: "timeout"}
    future = Future[Reply]()
    future.set_result(Reply(failure=kinds.get(type(error), "server_error")))
    return future
