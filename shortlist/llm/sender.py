"""Get one question answered: limits, retries, and whether a failure is the row's or the job's."""

import asyncio
import random
from contextlib import suppress

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from shortlist.errors import JobStopped
from shortlist.llm.backends.base import (
    FREE_REPLY_TOKENS,
    AskAgain,
    Backend,
    Call,
    Question,
    Reply,
    RequestFailed,
)
from shortlist.llm.pacing import Deadlines, Gate
from shortlist.llm.usage import Prices, Usage

ATTEMPTS = 6
PROBE_ATTEMPTS = 3
# In seconds.
FIRST_BACKOFF = 0.2
LONGEST_BACKOFF = 20.0
LONGEST_WAIT = 120.0


class BudgetSpent(JobStopped):
    """The job has reached max_requests or max_cost."""


class Sender:
    """Sends one job's questions. It lives on the background loop."""

    def __init__(self, backend: Backend, gate: Gate, prices: Prices, usage: Usage) -> None:
        self._backend, self._gate, self._prices, self._usage = backend, gate, prices, usage
        self._options = backend.options
        # The tasks that have a request out.
        self.in_flight: set[asyncio.Task | None] = set()
        self._landed = asyncio.Event()
        self._reserved = 0.0
        self._replies = 0
        self._deadlines = Deadlines(backend)
        self._longest_reply = 0
        self._failures_in_a_row = 0
        self._last_answered: Question | None = None
        self._probing = asyncio.Lock()
        self.stopping = False

    async def answer(self, question: Question, call: Call) -> Reply:
        await self._backend.prepare()
        try:
            return await self._with_retries(question, call, ATTEMPTS, counts_as_call=True)
        except RequestFailed as error:
            if not await self._others_succeed(question):
                raise JobStopped(
                    f"{self._backend.name} fails every request: {error}. Replies so far are "
                    "kept, so the same job resumes once that is mended."
                ) from None
            if not self._usage.failures[error.failure]:
                call.note(f"A row failed with {error.failure}: {error}.")
            return Reply(failure=error.failure)

    async def _others_succeed(self, failed: Question) -> bool:
        """Tell a question that breaks the server from a server that is broken."""
        async with self._probing:
            while self.in_flight and not self._working():
                self._landed.clear()
                await self._landed.wait()
            if not self._working():
                choices = ("yes", "no") if failed.choices else ()
                probe = self._last_answered or Question("Is water wet? Say yes or no.", choices)
                with suppress(RequestFailed):
                    await self._with_retries(probe, Call(self._usage.note), PROBE_ATTEMPTS)
            return self._working()

    def _working(self) -> bool:
        return self._replies > 0 and self._failures_in_a_row < ATTEMPTS

    async def _with_retries(
        self, question: Question, call: Call, attempts: int, counts_as_call: bool = False
    ) -> Reply:
        timeouts = 0

        def give_up(state: RetryCallState) -> bool:
            nonlocal timeouts
            error = _error_of(state)
            timeouts += error.failure == "timeout"
            if self._replies and error.rate_limited and counts_as_call:
                # A limit by the minute passes, on a server that has shown that it works.
                return state.attempt_number >= attempts and state.idle_for > LONGEST_WAIT
            # Timeouts are slow, so fewer are borne: fewest where nothing has been answered yet.
            if not self._replies and timeouts >= attempts // 3:
                return True
            if self._deadlines.adaptive and timeouts > attempts // 2:
                return True
            return state.attempt_number >= attempts

        async for attempt in AsyncRetrying(
            retry=retry_if_exception(lambda e: isinstance(e, RequestFailed) and e.retry),
            stop=give_up,
            wait=self._pause,
            sleep=asyncio.sleep,
            reraise=True,
        ):
            with attempt:
                first = counts_as_call and attempt.retry_state.attempt_number == 1
                while True:
                    try:
                        return await self._request(question, call, first, timeouts)
                    except AskAgain:
                        first = False
        raise AssertionError("tenacity returns or raises")

    def _pause(self, state: RetryCallState) -> float:
        error = _error_of(state)
        if error.wait is not None and error.wait > LONGEST_WAIT:
            raise JobStopped(
                f"{self._backend.name} asks for a wait of {error.wait:.0f} seconds: {error}. "
                "Run the same job again after that."
            )
        backoff = min(FIRST_BACKOFF * 2 ** (state.attempt_number - 1), LONGEST_BACKOFF)
        return max(error.wait or 0.0, backoff * random.uniform(0.5, 1))

    async def _request(self, question: Question, call: Call, first: bool, timeouts: int) -> Reply:
        async with self._gate.slots:
            await self._gate.wait_for_turn(question)
            if self.stopping:
                raise asyncio.CancelledError
            reserved = await self._reserve(question)
            self._usage.calls += first
            self._usage.requests += 1
            task = asyncio.current_task()
            self.in_flight.add(task)
            try:
                async with self._deadlines.watch(timeouts):
                    reply = await self._backend.ask(question, call)
            except RequestFailed as error:
                self._failures_in_a_row += ATTEMPTS if error.retried else 1
                raise
            finally:
                self._reserved -= reserved
                self.in_flight.discard(task)
                self._landed.set()
        self._count(question, reply)
        return reply

    async def _reserve(self, question: Question) -> float:
        """Set aside what this request may cost, or stop the job at its budget."""
        usage, options = self._usage, self._options
        estimate = 0.0
        if options.max_cost is not None and usage.cost is not None:
            prompt_tokens = self._backend.count_tokens(question.prompt + "".join(question.choices))
            while True:
                cap = self._backend.reply_cap(question.choices)
                reply_tokens = cap or self._longest_reply or FREE_REPLY_TOKENS
                estimate = self._prices.cost(prompt_tokens, reply_tokens) or 0.0
                fits = usage.cost + self._reserved + estimate <= options.max_cost
                # With no cap, only a first reply shows how much this model writes.
                if not self.in_flight or (fits and (cap or self._longest_reply)):
                    break
                self._landed.clear()
                await self._landed.wait()
            if self.stopping:
                raise asyncio.CancelledError
            if not fits:
                raise BudgetSpent(
                    f"Stopped at max_cost (${options.max_cost:g}), having spent "
                    f"${usage.cost:.4f}. Replies so far are kept, and the same job goes on."
                )
        if options.max_requests is not None and usage.requests >= options.max_requests:
            raise BudgetSpent(
                f"Stopped at max_requests ({options.max_requests}). Replies so far are kept, "
                "and the same job goes on from there."
            )
        self._reserved += estimate
        return estimate

    def _count(self, question: Question, reply: Reply) -> None:
        self._replies += 1
        self._failures_in_a_row = 0
        self._last_answered = question
        self._longest_reply = max(self._longest_reply, reply.reply_tokens)
        usage = self._usage
        usage.prompt_tokens += reply.prompt_tokens
        usage.reply_tokens += reply.reply_tokens
        usage.cost = self._prices.cost(usage.prompt_tokens, usage.reply_tokens)


def _error_of(state: RetryCallState) -> RequestFailed:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, RequestFailed)
    return error
