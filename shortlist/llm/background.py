"""The event loop on which LLM requests run, and how it works with the loop of an async caller."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
Job = TypeVar("Job", bound=AbstractContextManager)
MOST_JOBS = 32  # of async callers at once; further ones wait

# By process id, since a forked child inherits the loop but not its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()
# Set only where that loop is awaiting the job. A loop that a plain call blocks can run nothing.
_callers_loop = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("loop", default=None)


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """On one lasting loop, because async clients stay bound to the loop that first used them."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="shortlist-llm", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loops[os.getpid()])


async def in_daemon_thread(work: Callable[[], T]) -> T:
    """Like asyncio.to_thread, but a call that hangs cannot keep the process from ending."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except StopIteration:  # An asyncio future cannot carry this one.
                outcome.set_exception(RuntimeError("StopIteration"))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def await_job(start: Callable[[], Job], work: Callable[[Job], T]) -> T:
    """`with start() as job: work(job)`, with no part of it on the caller's loop.

    Cancelling leaves the `with`, which stops the job's further LLM calls.
    """
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    context.run(_callers_loop.set, loop)
    job = await loop.run_in_executor(_job_threads(os.getpid()), context.run, start)
    try:
        return await loop.run_in_executor(_job_threads(os.getpid()), context.run, work, job)
    finally:
        await asyncio.shield(in_daemon_thread(lambda: job.__exit__(None, None, None)))


@cache
def _job_threads(process_id: int) -> ThreadPoolExecutor:
    # Not the loop's own threads: jobs that wait in all of those would starve an LLM that needs one.
    return ThreadPoolExecutor(MOST_JOBS, thread_name_prefix="shortlist-job")


async def on_callers_loop(work: Awaitable[T]) -> T:
    """Await a user's own code where its clients, locks and futures belong."""

    async def there() -> T:
        _callers_loop.set(None)
        return await work

    loop = _callers_loop.get()
    if loop is None or loop.is_closed():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(there(), loop))
