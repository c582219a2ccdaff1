"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from shortlist.cli.printing import err, literal, say

_SECONDS_BETWEEN_LINES = 10
_SECONDS_OF_RATE = 60


class Display:
    """Call it with a step's name, and how much of it is done. `detail` follows the rate."""

    def __init__(self, live: Live | None) -> None:
        self._live, self._step, self._printed = live, "", time.monotonic()
        self._recent: deque[tuple[float, int]] = deque()

    def __call__(self, step: str, done: int, total: int, detail: str = "") -> None:
        now, parts = time.monotonic(), [f"{done:,}/{total:,}"]
        if step != self._step:
            self._step, self._recent = step, deque()
        self._recent.append((now, done))
        # The recent rate, since a resumed job races through what it has done before.
        while len(self._recent) > 2 and now - self._recent[1][0] > _SECONDS_OF_RATE:
            self._recent.popleft()
        then, done_then = self._recent[0]
        if done > done_then and now - then >= 1:
            rate = (done - done_then) / (now - then)
            left = timedelta(seconds=round(max(0, total - done) / rate))
            parts += [f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s", f"{left} left"]
        status = ", ".join(filter(None, [*parts, detail]))
        if self._live:
            line = Table.grid(Column(), Column(width=10), Column(), padding=(0, 1))
            line.add_row(literal(step), ProgressBar(total or 1, done), literal(status))
            self._live.update(line)
        elif now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = now
            say(f"{step}: {status}")


@contextmanager
def show_progress() -> Iterator[Display]:
    """Give a callable that serves as the `progress` of `fit`, `weigh` and `run`."""
    if not err.is_terminal:
        yield Display(None)
        return
    with Live(console=err, transient=True, redirect_stdout=False) as live:
        yield Display(live)
