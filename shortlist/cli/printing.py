"""Messages, tables and progress. What is printed stays literal: no markup, no terminal escapes."""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

# Results go to `out`; progress, messages and a job's summary to `err`.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

# Control characters but tab and line feed, overrides of text direction, and half surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 10  # of progress, where standard error is a log and not a terminal
input_notes: list[str] = []  # How this command read its tables, for its summary.


def literal(value: object, style: str = "") -> Text:
    """`value` as a text in which control characters are spelt out."""
    text = str(value).replace("\r\n", "\n")
    return Text(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text), style)


def say(message: object = "", style: str = "", console: Console = err) -> None:
    """Print a line. It is not wrapped, so that paths and commands in it can be copied."""
    console.print(literal(message, style), soft_wrap=True)


def print_facts(*facts: tuple[str, object], console: Console = err) -> None:
    """Print `name: value` lines with the values aligned, leaving out those with no value."""
    shown = [(name, value) for name, value in facts if value is not None and value != ""]
    width = max((len(name) for name, _ in shown), default=0)
    for name, value in shown:
        line = literal(f"  {name:<{width}}  ", "dim")
        if console.is_terminal:
            grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"))
            grid.add_row(line, literal(value))
            console.print(grid)
        else:
            console.print(line + literal(value), soft_wrap=True)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], console: Console = err
) -> None:
    """Print a table. Columns of figures are aligned right; long cells wrap and are never cut."""
    cells = [[c if isinstance(c, Text) else literal(c) for c in row] for row in rows]
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="bold")
    for number, name in enumerate(header):
        figures = all(re.fullmatch(r"[\d.,%$+-]*", row[number].plain) for row in cells)
        table.add_column(literal(name), justify="right" if figures else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    console.print(table)


def print_json(summary: Mapping[str, Any]) -> None:
    if input_notes:
        summary = {**summary, "notes": [*dict.fromkeys(input_notes), *summary.get("notes", ())]}
    print(json.dumps(summary, indent=2), flush=True)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def by_kind(counts: Mapping[str, int]) -> str:
    """Such as `3 timeout, 1 refused`."""
    return ", ".join(f"{n:,} {kind}" for kind, n in sorted(counts.items(), key=lambda c: -c[1]))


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
