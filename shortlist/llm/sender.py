"""Get one question answered: limits, retries, and whether a failure is the row's or the job's."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from shortlist.errors import JobStopped, option_name
from shortlist.llm.backends import Question, Reply, RequestFailed
from shortlist.llm.backends.base import FREE_REPLY_TOKENS, AskAgain, Call
from shortlist.llm.pacing import Deadlines, Gate
from shortlist.llm.usage import Usage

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

    def __init__(self, gate: Gate, price: Callable[[int, int], float | None]) -> None:
        self.gate, self._backend, self._price = gate, gate.backend, price
        self.usage = Usage(cost=price(0, 0))
        # The tasks that have a request out.
        self.in_flight: set[asyncio.Task | None] = set()
        self._landed = asyncio.Event()
        self._reserved = 0.0
        self._deadlines = Deadlines(gate.backend.remote, gate.options.timeout)
        self._longest_reply = self._failures_in_a_row = 0
        self._last_answered: Question | None = None
        self._probing = asyncio.Lock()
        self.stopping = False

    async def answer(self, question: Question, call: Call) -> Reply:
        await self._backend.prepare()
        try:
            return await self._with_retries(question, call)
        except RequestFailed as error:
            if not await self._others_succeed(question):
                cause = f"{self._backend.name} fails every request: {error.cause}."
                raise JobStopped(cause) from None
            if not self.usage.failures[error.failure]:
                call.note(f"A row failed with {error.failure}: {error.cause}.")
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
                    await self._with_retries(probe, Call(self.usage.note), probing=True)
            return self._working()

    def _working(self) -> bool:
        return bool(self._last_answered) and self._failures_in_a_row < ATTEMPTS

    async def _with_retries(self, question: Question, call: Call, probing: bool = False) -> Reply:
        attempts, timeouts, counted = PROBE_ATTEMPTS if probing else ATTEMPTS, 0, probing

        async def attempt() -> Reply:
            nonlocal counted
            while True:
                first, counted = not counted, True
                with suppress(AskAgain):
                    return await self._request(question, call, first, timeouts)

        def give_up(state: RetryCallState) -> bool:
            nonlocal timeouts
            error = _error_of(state)
            timeouts += error.failure == "timeout"
            if self._last_answered and error.rate_limited and not probing:
                # A limit by the minute passes, on a server that has shown that it works.
                return state.attempt_number >= attempts and state.idle_for > LONGEST_WAIT
            # Timeouts are slow, so fewer are borne: fewest where nothing has been answered yet.
            if not self._last_answered and timeouts >= attempts // 3:
                return True
            if self._deadlines.adaptive and timeouts > attempts // 2:
                return True
            return state.attempt_number >= attempts

        passing = retry_if_exception(lambda e: isinstance(e, RequestFailed) and e.retry)
        retrying = AsyncRetrying(asyncio.sleep, give_up, self._pause, passing, reraise=True)
        return await retrying(attempt)

    def _pause(self, state: RetryCallState) -> float:
        error = _error_of(state)
        if error.wait is not None and error.wait > LONGEST_WAIT:
            wait = f"a wait of {error.wait:.0f} seconds"
            raise JobStopped(f"{self._backend.name} asks for {wait}: {error.cause}.")
        backoff = min(FIRST_BACKOFF * 2 ** (state.attempt_number - 1), LONGEST_BACKOFF)
        return max(error.wait or 0.0, backoff * random.uniform(0.5, 1))

    async def _request(self, question: Question, call: Call, first: bool, timeouts: int) -> Reply:
        async with self.gate.slots:
            await self.gate.wait_for_turn(question)
            if self.stopping:
                raise asyncio.CancelledError
            reserved = await self._reserve(question)
            self.usage.calls += first
            self.usage.requests += 1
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
        usage, options = self.usage, self.gate.options
        estimate = 0.0
        if options.max_cost is not None and usage.cost is not None:
            prompt_tokens = self._backend.count_tokens(question.prompt + "".join(question.choices))
            while True:
                cap = self._backend.reply_cap(question.choices)
                reply_tokens = cap or self._longest_reply or FREE_REPLY_TOKENS
                estimate = self._price(prompt_tokens, reply_tokens) or 0.0
                fits = usage.cost + self._reserved + estimate <= options.max_cost
                # With no cap, only a first reply shows how much this model writes.
                if not self.in_flight or (fits and (cap or self._longest_reply)):
                    break
                self._landed.clear()
                await self._landed.wait()
            if self.stopping:
                raise asyncio.CancelledError
            if not fits:
                budget = f"{option_name('max_cost')} (${options.max_cost:g})"
                raise BudgetSpent(f"Stopped at {budget}, having spent ${usage.cost:.4f}.")
        if options.max_requests is not None and usage.requests >= options.max_requests:
            raise BudgetSpent(f"Stopped at {option_name('max_requests')} ({options.max_requests}).")
        self._reserved += estimate
        return estimate

    def _count(self, question: Question, reply: Reply) -> None:
        self._failures_in_a_row = 0
        self._last_answered = question
        self._longest_reply = max(self._longest_reply, reply.reply_tokens)
        usage = self.usage
        usage.prompt_tokens += reply.prompt_tokens
        usage.reply_tokens += reply.reply_tokens
        usage.cost = self._price(usage.prompt_tokens, usage.reply_tokens)


def _error_of(state: RetryCallState) -> RequestFailed:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, RequestFailed)
    return error
