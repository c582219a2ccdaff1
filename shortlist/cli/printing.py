"""Messages and summaries. Whatever is printed stays literal: no markup, no terminal escapes."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

# Results go to `out`; progress, messages and a job's summary to `err`.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

# Control characters but tab and line feed, overrides of text direction, and half surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def literal(value: object, style: str = "") -> Text:
    """`value` as a text in which control characters are spelt out."""
    text = str(value).replace("\r\n", "\n")
    return Text(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text), style)


def say(message: object = "", style: str = "", console: Console = err) -> None:
    """Print a line. It is not wrapped, so that paths and commands in it can be copied."""
    console.print(literal(message, style), soft_wrap=True)


def print_facts(facts: Iterable[tuple[str, object]], console: Console = err) -> None:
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
    sys.stdout.write(json.dumps(summary, indent=2) + "\n")
    sys.stdout.flush()


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def by_kind(counts: Mapping[str, int]) -> str:
    """Such as `3 timeout, 1 refused`."""
    return ", ".join(f"{n:,} {kind}" for kind, n in sorted(counts.items(), key=lambda c: -c[1]))
