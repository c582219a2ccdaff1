"""Report a job's progress on a timer, so that it moves while a slow LLM works on a chunk."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Status:
    rows: int
    calls: int
    failures: int
    cost: float | None


@contextmanager
def watching(look: Callable[[], Status], report: Callable[[Status], None]) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            report(look())

    report(look())
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
