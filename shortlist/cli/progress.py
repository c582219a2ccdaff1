"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from shortlist.cli.printing import err, literal, say

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def show_progress() -> Iterator[Callable[..., None]]:
    """Give a callable that takes a step's name, how much of how much is done, and any details."""
    from rich.progress import BarColumn, Progress, TextColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(10),
        TextColumn("{task.fields[status]}", markup=False),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not err.is_terminal,
        speed_estimate_period=60,  # A resumed job races through what it has done before.
    )
    bar, printed = bars.add_task("", visible=False, status=""), time.monotonic()

    def show(step: str, done: int, total: int, *details: str) -> None:
        nonlocal printed
        (task,), step = bars.tasks, literal(step).plain
        if step != task.description:
            bars.reset(bar, description=step, visible=True, status="")
        bars.update(bar, completed=done, total=total)
        parts = [f"{done:,}/{total:,}"]
        if (rate := task.speed) and (left := task.time_remaining):
            parts.append(f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s")
            parts.append(f"{timedelta(seconds=left)} left")
        bars.update(bar, status=(status := ", ".join([*parts, *details])))
        if bars.disable and time.monotonic() - printed >= _SECONDS_BETWEEN_LINES:
            printed = time.monotonic()
            say(f"{step}: {status}")

    with nullcontext() if bars.disable else bars:
        yield show
