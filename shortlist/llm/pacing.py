"""When a request may start, and how long it may take."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiolimiter import AsyncLimiter

from shortlist.errors import option_name
from shortlist.llm.backends.base import Backend, Question, RequestFailed
from shortlist.llm.options import LLMOptions

# In seconds.
FIRST_TIMEOUT = 60.0
SHORTEST_TIMEOUT = 10.0
LONGEST_TIMEOUT = 600.0
# A request counts as lost when it takes this many times as long as the slowest reply so far.
TIMEOUT_FACTOR = 10
REPLIES_TO_TRUST_TIMING = 8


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
            await _take(self._tokens, tokens + (self.backend.reply_cap(question.choices) or 0))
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
