"""The event loop on which every LLM request of this process runs."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

# By process id, since a forked child inherits the loop but not its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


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
