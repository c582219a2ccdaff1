"""A review's planner in a process of its own.

In a thread it would stall the page: SciPy's LAPACK calls hold the interpreter for half a second.
The process is started as a module, so a caller's script needs no `__main__` guard. It does not
outlive a parent that is killed.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.teaching.decisions import DecisionLog, Labels
from shortlist.teaching.planning import Plan, RoundPlanner
from shortlist.teaching.queue import Queue


class BackgroundPlanner:
    """It starts on first use, and again after a failure. `close` may come from any thread."""

    def __init__(self, planner: RoundPlanner) -> None:
        queue = planner.queue
        self._start = pickle.dumps((planner.model, queue.texts, queue.second_look))
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._closed = threading.Lock(), False

    def plan(self, *arguments: Any) -> Plan:
        return self._call("plan", arguments)

    def predictions(self) -> dict[int, Labels]:
        return self._call("predictions", ())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._end()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        request = pickle.dumps((method, arguments))
        with self._lock:
            if not (self._process or self._closed):
                self._process, request = _started(), self._start + request
            process = self._process
        try:
            if not (process and process.stdin and process.stdout):
                raise EOFError
            process.stdin.write(request)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with self._lock:
                self._end()
            error = "Its process has ended, perhaps for lack of memory."
        if error:
            raise ShortlistError(error)
        return result

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:  # which closes the pipes, and waits
                process.kill()


def _started() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is the parent's to handle.
    )


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def _work() -> None:
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not land among the replies.
    if hasattr(os, "nice"):
        os.nice(5)  # The page comes first.
    model, texts, second_look = pickle.load(sys.stdin.buffer)
    planner = RoundPlanner(model, Queue(model, texts, DecisionLog(), second_look))
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = getattr(planner, method)(*arguments), ""
        except Exception as error:
            reply = None, str(error) or type(error).__name__
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        _work()
