"""The process's cores, and its settings, which are changed only while Shortlist works."""

import gc
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_MAX_THREADS = 8
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Shared:
    """A change that lasts from the first entry to the last exit, in whichever threads."""

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@_Shared
@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Idle BLAS threads spin, and take the cores from our own threads and from LLM requests."""
    owner, limit, pools = _limit_owner(os.getpid()), ExitStack(), _thread_pools()
    owner.submit(lambda: limit.enter_context(pools.limit(limits=1, user_api="blas"))).result()
    try:
        yield
    finally:
        owner.submit(limit.close).result()


@cache
def _limit_owner(process_id: int) -> Any:
    """Only the thread that set a limit can lift it, and the last to leave may not be the first in.

    It stays, since starting one would slow each call on a single text. A fork needs its own.
    """
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1, "shortlist-blas")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@_Shared
@contextmanager
def rare_collections() -> Iterator[None]:
    """Prompts and requests in flight look long-lived to the garbage collector, which then walks
    the whole heap every few seconds, while every request waits."""
    usual = gc.get_threshold()
    if 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def map_in_threads(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """For steps that release the GIL."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(len(items), cores or 1, _MAX_THREADS)
    if threads < 2:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor  # `--help` imports this module.

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
