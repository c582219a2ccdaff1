"""One job's questions to an LLM: from the journal where they are known, and otherwise sent."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Self

from shortlist.errors import option_name
from shortlist.llm.backends.base import Call, Question, Reply
from shortlist.llm.background import in_background
from shortlist.llm.journal import Journal
from shortlist.llm.sender import BudgetSpent, Sender

# Seconds that requests in flight get to finish when a job ends early. At a budget nothing is
# wrong with the server, so what was paid for is worth a longer wait.
GRACE = 2.0
GRACE_AT_BUDGET = 60.0

_ADVICE = {
    "empty_reply": "Some replies were empty. The likely cause is a model that leaves its answer in "
    'its reasoning field: set {request} to {{"reasoning_effort": "none"}}, or try another model.',
    "truncated": "Some replies were cut off at the token cap, which hidden reasoning also uses up. "
    "With a higher {max_reply_tokens}, only those rows are asked again.",
    "too_long": "Some prompts were too long for the model. Set {context_window} to the tokens "
    "that it takes, and prompts are shortened to fit.",
}


class Session:
    """A job with its own counts and budget. Leaving the `with` cancels what is pending."""

    needs_batches = False  # whether work must first be rehearsed: see `batches.collected`

    def __init__(self, sender: Sender, journal: Journal) -> None:
        self.usage = sender.usage
        self._sender, self._backend, self._journal = sender, sender.gate.backend, journal
        self._concurrency = sender.gate.concurrency
        self._lock = threading.Lock()
        # A future for each time that a question was submitted: cancelling one leaves the others.
        self._pending: dict[bytes, list[Future[Reply]]] = {}
        self._queue: deque[tuple[bytes, Question, Any]] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._ending: asyncio.Task[None] | None = None
        self._error: BaseException | None = None
        self._used = self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        if self._used:
            in_background(self._close()).result()

    @property
    def error(self) -> BaseException | None:
        """What stopped it. From then on it gives recorded replies only."""
        return self._error

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def answered(self) -> bool:
        return self._sender.answered

    def recorded(self, questions: Sequence[Question]) -> list[Reply | None]:
        """What the journal holds for each question. Nothing is asked."""
        return [self._find(self._journal.key(question), question) for question in questions]

    def submit(
        self, questions: Sequence[Question], configs: Sequence[Any] | None = None
    ) -> list[Future[Reply]]:
        """Return at once, with a future reply for each question.

        `configs` holds a LangChain RunnableConfig, or None, for each question.
        """
        if self._closed:
            raise RuntimeError("This session has ended.")
        configs = [None] * len(questions) if configs is None else configs
        for config in configs:
            if config and config.get("max_concurrency"):
                self._concurrency = min(self._concurrency, config["max_concurrency"])
        futures = [self._accept(*pair) for pair in zip(questions, configs, strict=True)]
        if self._queue:
            in_background(self._start_workers())
        return futures

    def _find(self, key: bytes, question: Question) -> Reply | None:
        return self._journal.find(key, self._backend.reply_cap(question.longest_replies))

    def _accept(self, question: Question, config: Any) -> Future[Reply]:
        future: Future[Reply] = Future()
        key = self._journal.key(question)
        with self._lock:
            if key in self._pending:
                self.usage.cached += 1
                self._pending[key].append(future)
            elif reply := self._find(key, question):
                self.usage.cached += 1
                self._advise(reply)
                future.set_result(reply)
            elif self._error:
                future.set_exception(self._error)
            else:
                self._used = True
                self._pending[key] = [future]
                self._queue.append((key, question, config))
        return future

    def _advise(self, reply: Reply) -> None:
        if reply.failure in _ADVICE:
            names = {n: option_name(n) for n in ("request", "max_reply_tokens", "context_window")}
            self.usage.note(_ADVICE[reply.failure].format(**names))

    async def _start_workers(self) -> None:
        for _ in range(min(len(self._queue), self._concurrency - len(self._workers))):
            if not self._ending:
                self._workers.add(asyncio.create_task(self._work()))

    async def _work(self) -> None:
        try:
            while self._queue and not self._ending:
                await self._settle(*self._queue.popleft())
        except BaseException as error:
            # Even a SystemExit from a user's function must reach the caller, not end the loop.
            if not self._ending:
                self._end(error)
        finally:
            self._workers.discard(asyncio.current_task())

    async def _settle(self, key: bytes, question: Question, config: Any) -> None:
        with self._lock:
            if all(future.cancelled() for future in self._pending[key]):
                for future in self._pending.pop(key):
                    future.set_running_or_notify_cancel()
                return
        # Half of a surrogate pair, as a cut emoji leaves, can be neither sent nor tokenised.
        question = replace(question, prompt=question.prompt.encode(errors="replace").decode())

        async def ask_and_record() -> Reply:
            reply = await self._sender.answer(question, Call(self.usage.note, config))
            self._journal.add(key, reply, self._backend.reply_cap(question.longest_replies))
            return reply

        if config is None or self._backend.traces_itself:
            reply = await ask_and_record()
        else:
            from shortlist.llm.backends.langchain import traced

            reply = await traced(ask_and_record, self._backend.name, question, config)
        with self._lock:
            futures = self._pending.pop(key)
            self._advise(reply)
        if reply.failure:
            self.usage.failures[reply.failure] += 1
        for future in futures:
            if future.set_running_or_notify_cancel():
                future.set_result(reply)

    def _end(self, error: BaseException | None) -> asyncio.Task[None]:
        if self._ending is None:
            self._sender.stopping = True
            with self._lock:
                self._error = error
            self._ending = asyncio.create_task(self._wind_down(error))
        return self._ending

    async def _close(self) -> None:
        await self._end(None)

    async def _wind_down(self, error: BaseException | None) -> None:
        grace = GRACE_AT_BUDGET if isinstance(error, BudgetSpent) else GRACE
        for spared, seconds in ((self._sender.in_flight, grace), (set(), GRACE)):
            for worker in self._workers - spared:
                worker.cancel()
            if self._workers:
                await asyncio.wait(self._workers, timeout=seconds)
        with self._lock:
            futures = [future for waiting in self._pending.values() for future in waiting]
            self._pending.clear()
            self._queue.clear()
        for future in futures:
            if error is None:
                future.cancel()
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
