"""Read CSV, TSV and plain lines."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from shortlist.data.limits import MAX_TEXT_CHARS
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.formulas import is_our_output, unguard
from shortlist.jobs.tables.grid import grid_table
from shortlist.jobs.tables.header import HEAD_ROWS, Header, find_header
from shortlist.jobs.tables.table import Table, check_lengths
from shortlist.jobs.tables.text import TextFile

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\uffff"  # Not a character, so it splits nothing.
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_NAME = re.compile(r"([^\W\d][\w.-]*( [\w.-]+){0,2})?")
FENCE = "```"


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    padded: bool = False  # A space follows each delimiter.
    skip_lines: int = 0


@dataclass(frozen=True)
class _Layout:
    dialect: _Dialect
    header: Header
    head: list[list[str]]

    @property
    def names(self) -> list[str]:
        return self.head[self.header.index]

    @property
    def regularity(self) -> float:
        """The share of the first rows that have as many cells as the header."""
        rows = self.head[self.header.index :]
        return sum(len(row) == len(self.names) for row in rows) / len(rows)

    @property
    def is_grid(self) -> bool:
        """Whether the delimiter separates columns, rather than the clauses of sentences."""
        if len(self.names) == 1:
            return False
        if self.header.index == 0:
            return True
        is_prose = not self.header.n_wanted and self.names[1].startswith(" ")
        return self.regularity >= 0.8 and not is_prose


def read_delimited(file: TextFile, wanted: Sequence[str], usual_delimiter: str) -> Table:
    layout = _find_layout(file, wanted, usual_delimiter)
    if layout is None:
        list(islice(_records(file, _Dialect(usual_delimiter)), 1))  # A quote may be the cause.
        raise ShortlistError(f"{file.name} is empty: it has no header and no rows.")
    return _table(file, layout)


def read_lines_or_delimited(file: TextFile, wanted: Sequence[str]) -> Table:
    """Read a table if a header shows that it is one, and otherwise one text a line."""
    layout = _find_layout(file, wanted, "\t")
    if layout is not None:
        if layout.header.n_wanted:
            has_header = layout.is_grid or layout.header.index == 0
        else:
            has_header = layout.is_grid and layout.regularity == 1 and not layout.dialect.padded
            if wanted:  # A mistyped column name must not turn a table's rows into texts.
                has_header &= len(layout.head) > 1 and all(map(_NAME.fullmatch, layout.names))
        if has_header:
            return _table(file, layout)

    def lines() -> Iterator[list[str]]:
        for number, line in enumerate(file.lines(), 1):
            if line.strip():
                row = [line.rstrip("\r\n")]
                check_lengths(file.name, "line", number, row)
                yield row

    return grid_table(file.name, [wanted[0] if wanted else "text"], lines)


def _find_layout(file: TextFile, wanted: Sequence[str], usual_delimiter: str) -> _Layout | None:
    if hint := _EXCEL_HINT.fullmatch(next(file.lines(), "")):
        dialects = [_Dialect(hint[1], skip_lines=1)]
    else:
        dialects = [_Dialect(d) for d in dict.fromkeys(usual_delimiter + _DELIMITERS)]
    layouts = [layout for d in dialects if (layout := _try_dialect(file, d, wanted))]
    if not layouts:
        return None
    best = max(
        layouts,
        key=lambda layout: (
            layout.header.n_wanted,
            layout.is_grid,
            layout.regularity,
            -layout.header.index,
            len(layout.names),
        ),
    )
    if len(best.names) == 1 or not (best.is_grid or best.header.n_wanted):
        return _try_dialect(file, replace(best.dialect, delimiter=_ONE_COLUMN), wanted) or best
    if all(name.startswith(" ") for name in best.names[1:]):
        return _try_dialect(file, replace(best.dialect, padded=True), wanted)
    return best


def _try_dialect(file: TextFile, dialect: _Dialect, wanted: Sequence[str]) -> _Layout | None:
    head: list[list[str]] = []
    with suppress(_BadQuote):  # Under the right dialect, reading the table reports it.
        for _, row in islice(_records(file, dialect), HEAD_ROWS):
            head.append(row)
    return _Layout(dialect, find_header(head, wanted), head) if head else None


def _table(file: TextFile, layout: _Layout) -> Table:
    width, guarded = len(layout.names), is_our_output(layout.names)

    def body() -> Iterator[list[str]]:
        for line, row in islice(_records(file, layout.dialect), layout.header.index + 1, None):
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise ShortlistError(
                        f"{file.name}, line {line}: the row has {len(row)} cells, but the header "
                        f"has {width}. Put double quotes around a text that holds "
                        f"{layout.dialect.delimiter!r}, or name the extra column."
                    )
                row = row[:width] + [""] * (width - len(row))
            yield [unguard(cell) for cell in row] if guarded else row

    names = [unguard(name) for name in layout.names] if guarded else layout.names
    return grid_table(file.name, names, body)


class _BadQuote(ShortlistError):
    """A quoted cell that does not end where a cell can."""


def _records(file: TextFile, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TEXT_CHARS))
    line, end, fenced = "", dialect.skip_lines, False

    def lines() -> Iterator[str]:
        nonlocal line, end
        for line in islice(file.lines(), dialect.skip_lines, None):
            end += 1
            yield line

    reader = csv.reader(
        lines(), delimiter=dialect.delimiter, skipinitialspace=dialect.padded, strict=True
    )
    while True:
        start = end + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            row = _split_typed_line(line, dialect) if end == start else []
            if not row:
                raise _BadQuote(
                    f'{file.name}, line {start}: a quote (") opens a cell and is not closed at '
                    'its end. Close it, and double any quote inside the cell ("").'
                ) from error
        content = "".join(row)
        if len(content) > MAX_TEXT_CHARS:
            check_lengths(file.name, "line", start, row)
        if (start == 1 and content.startswith(FENCE)) or (fenced and content == FENCE):
            fenced = True  # Copied from a chat or a README.
        elif content and not content.isspace():
            yield start, row


def _split_typed_line(line: str, dialect: _Dialect) -> list[str]:
    """Split a line such as `7,"Best" jam`, whose quotes are part of the text, if they pair up."""
    if line.count('"') % 2:
        return []
    delimiter = re.escape(dialect.delimiter)
    padding = " *" if dialect.padded else ""
    cell = rf'{padding}(?:"((?:[^"]|"")*+)" *|([^{delimiter}]*)){delimiter}'
    cells = re.findall(cell, line.rstrip("\r\n") + dialect.delimiter)
    if any(bare.startswith('"') and bare.count('"') % 2 for _, bare in cells):
        return []
    return [bare or quoted.replace('""', '"') for quoted, bare in cells]
