"""Get one question answered: limits, retries, and whether a failure is the row's or the job's."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiolimiter import AsyncLimiter
from tenacity import AsyncRetrying, retry_if_exception

from shortlist.errors import JobStopped, option_name
from shortlist.llm.backends import Backend, Question, Reply, RequestFailed
from shortlist.llm.backends.base import FREE_REPLY_TOKENS, AskAgain, Call
from shortlist.llm.background import on_callers_loop
from shortlist.llm.options import LLMOptions
from shortlist.llm.usage import Usage

ATTEMPTS = 6
PROBE_ATTEMPTS = 3
# In seconds.
FIRST_BACKOFF = 0.2
LONGEST_BACKOFF = 20.0
LONGEST_WAIT = 120.0
FIRST_TIMEOUT = 60.0
SHORTEST_TIMEOUT = 10.0
LONGEST_TIMEOUT = 600.0
# A request counts as lost when it takes this many times as long as the slowest reply so far.
TIMEOUT_FACTOR = 10
REPLIES_TO_TRUST_TIMING = 8


class BudgetSpent(JobStopped):
    """The job has reached max_requests or max_cost."""


class Gate:
    """The limits that all jobs on one LLM share."""

    def __init__(self, backend: Backend, options: LLMOptions) -> None:
        self.concurrency = min(options.concurrency, backend.max_concurrency or options.concurrency)
        self.slots = asyncio.Semaphore(self.concurrency)
        self.backend, self.options = backend, options
        self._turnstile = asyncio.Lock()
        self._requests = _limiter(options.requests_per_minute)
        self._tokens = _limiter(options.tokens_per_minute)

    async def wait_for_turn(self, question: Question) -> None:
        if self._tokens:
            tokens = self.backend.count_tokens(question.prompt)
            cap = self.backend.reply_cap(question.longest_replies)
            await _take(self._tokens, tokens + (cap or 0))
        if self._requests:
            await _take(self._requests, 1)
        # One start at a time. Otherwise requests move in a wave, in which none goes out until all
        # are built, and the server stands idle meanwhile.
        async with self._turnstile:
            await asyncio.sleep(0)


def _limiter(per_minute: float | None) -> AsyncLimiter | None:
    # A bucket of one second's worth: a minute's worth would let the first minute take double.
    if per_minute is None:
        return None
    size = max(1.0, per_minute / 60)
    return AsyncLimiter(size, size * 60 / per_minute)


async def _take(limiter: AsyncLimiter, amount: float) -> None:
    while amount > 0:
        await limiter.acquire(min(amount, limiter.max_rate))
        amount -= limiter.max_rate


class Deadlines:
    """The user's timeout or, for a server, one that follows the pace of its replies.

    No fixed time suits both a lost request to a quick server and a model that thinks for minutes.
    """

    def __init__(self, remote: bool, timeout: float | None) -> None:
        self._remote = remote
        self.adaptive = remote and timeout is None
        self._limit = FIRST_TIMEOUT if self.adaptive else timeout
        self._running: dict[asyncio.Timeout, tuple[float, int]] = {}
        self._replies = 0
        self._slowest = 0.0

    @asynccontextmanager
    async def watch(self, earlier_timeouts: int) -> AsyncIterator[None]:
        clock = asyncio.get_running_loop().time
        # A question that has timed out may just be a hard one.
        start, stretch = clock(), 2**earlier_timeouts if self.adaptive else 1
        timer = asyncio.timeout(None if self._limit is None else stretch * self._limit)
        self._running[timer] = start, stretch
        try:
            async with timer:
                yield
        except TimeoutError:
            cause = f"no reply came in {clock() - start:.3g} seconds (see {option_name('timeout')})"
            raise RequestFailed(cause, "timeout", retry=self._remote) from None
        finally:
            del self._running[timer]
        if self.adaptive:
            self._learn(clock() - start)

    def _learn(self, seconds: float) -> None:
        self._replies += 1
        self._slowest = max(self._slowest, seconds)
        least = SHORTEST_TIMEOUT if self._replies >= REPLIES_TO_TRUST_TIMING else FIRST_TIMEOUT
        limit = min(max(least, TIMEOUT_FACTOR * self._slowest), LONGEST_TIMEOUT)
        if limit != self._limit:
            self._limit = limit
            for timer, (start, stretch) in self._running.items():
                if not timer.expired():
                    timer.reschedule(start + stretch * limit)


class Sender:
    """Sends one job's questions. It lives on the background loop."""

    def __init__(self, gate: Gate, price: Callable[[int, int], float | None], usage: Usage) -> None:
        self.gate, self._backend, self.price, self.usage = gate, gate.backend, price, usage
        # The tasks that have a request out.
        self.in_flight: set[asyncio.Task | None] = set()
        self._landed = asyncio.Event()
        self._reserved = 0.0
        self._deadlines = Deadlines(gate.backend.remote, gate.options.timeout)
        self.longest_reply = self._failures_in_a_row = 0
        self._last_answered: Question | None = None
        self._probing = asyncio.Lock()
        self.stopping = False
        self.on_trial = False  # the LLM was down, so nothing is retried until it has answered

    @property
    def answered(self) -> bool:
        return self._last_answered is not None

    async def answer(self, question: Question, call: Call) -> Reply:
        await self._run(self._backend.prepare())
        counted = False
        while True:
            try:
                return await self._with_retries(question, call, counted)
            except RequestFailed as error:
                too_early, counted = error.rate_limited and not self._last_answered, True
                if not await self._others_succeed(question):
                    cause = f"{self._backend.name} fails every request: {error.cause}."
                    raise JobStopped(cause) from None
                if too_early:  # The server has now shown that it works, so its limit will pass.
                    continue
                if not self.usage.failures[error.failure]:
                    self.usage.note_failure(error.failure, error.cause)
                return Reply(failure=error.failure)

    def _run(self, work: Awaitable[Any]) -> Awaitable[Any]:
        return work if self._backend.built_in else on_callers_loop(work)

    async def _others_succeed(self, failed: Question) -> bool:
        """Tell a question that breaks the server from a server that is broken."""
        async with self._probing:
            while self.in_flight and not self._working():
                self._landed.clear()
                await self._landed.wait()
            if not self._working():
                choices = ("yes", "no") if failed.labels else ()
                probe = self._last_answered or Question("Is water wet? Say yes or no.", choices)
                with suppress(RequestFailed):
                    await self._with_retries(probe, Call(self.usage.note), True, probing=True)
            return self._working()

    def _working(self) -> bool:
        return bool(self._last_answered) and self._failures_in_a_row < ATTEMPTS

    async def _with_retries(
        self, question: Question, call: Call, counted: bool, probing: bool = False
    ) -> Reply:
        attempts, timeouts = PROBE_ATTEMPTS if probing else ATTEMPTS, 0

        async def attempt() -> Reply:
            nonlocal counted
            while True:
                first, counted = not counted, True
                with suppress(AskAgain):
                    return await self._request(question, call, first, timeouts)

        def give_up(state: Any) -> bool:
            nonlocal timeouts
            error = state.outcome.exception()
            timeouts += error.failure == "timeout"
            if self.on_trial and not self._last_answered:
                return True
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

    def _pause(self, state: Any) -> float:
        error = state.outcome.exception()
        if error.wait is not None and error.wait > LONGEST_WAIT:
            wait = f"a wait of {error.wait:.0f} seconds"
            raise JobStopped(f"{self._backend.name} asks for {wait}: {error.cause}.")
        backoff = min(FIRST_BACKOFF * 2 ** (state.attempt_number - 1), LONGEST_BACKOFF)
        return max(error.wait or 0.0, backoff * random.uniform(0.5, 1))

    async def _request(self, question: Question, call: Call, first: bool, timeouts: int) -> Reply:
        async with self.gate.slots:
            await self.gate.wait_for_turn(question)
            reserved = await self._reserve(question)
            self.usage.calls += first
            self.usage.requests += 1
            task = asyncio.current_task()
            self.in_flight.add(task)
            try:
                async with self._deadlines.watch(timeouts):
                    reply = await self._run(self._backend.ask(question, call))
            except RequestFailed as error:
                self._failures_in_a_row += ATTEMPTS if error.retried else 1
                self.bill(*error.tokens)
                raise
            finally:
                self._reserved -= reserved
                self.in_flight.discard(task)
                self._landed.set()
        self._failures_in_a_row, self._last_answered = 0, question
        self.bill(reply.prompt_tokens, reply.reply_tokens)
        return reply

    def bill(self, prompt_tokens: int, reply_tokens: int) -> None:
        self.longest_reply = max(self.longest_reply, reply_tokens)
        self.usage.prompt_tokens += prompt_tokens
        self.usage.reply_tokens += reply_tokens
        self.usage.cost = self.price(self.usage.prompt_tokens, self.usage.reply_tokens)

    async def _reserve(self, question: Question) -> float:
        """Set aside what this request may cost, or stop the job at its budget."""
        usage, options = self.usage, self.gate.options
        estimate, fits = 0.0, True
        while options.max_cost is not None and usage.cost is not None:
            prompt_tokens = self._backend.count_tokens(question.prompt + "".join(question.labels))
            # Only a first reply shows how much a model writes: some caps leave out reasoning.
            cap = self._backend.reply_cap(question.longest_replies)
            reply_tokens = max(cap or 0, self.longest_reply)
            estimate = self.price(prompt_tokens, reply_tokens or FREE_REPLY_TOKENS) or 0.0
            fits = usage.cost + self._reserved + estimate <= options.max_cost
            if not self.in_flight or (fits and self.longest_reply):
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
