"""An open table, whatever its format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from shortlist.data.limits import MAX_COLUMNS, MAX_TEXT_CHARS
from shortlist.errors import ShortlistError, option_name
from shortlist.jobs.tables.header import NUMBER_OR_DATE, Header, Numbered, fold, is_blank

Row = Sequence[Any]
Sink = Callable[[pd.DataFrame], None]
Layout = Callable[[Any, Any], None]  # styles an XlsxWriter workbook and its first sheet


@dataclass
class Table:
    """Named columns, and rows that can be read any number of times.

    Frames have dtype `object`, so that no value is converted, and are indexed by row number from
    0 across chunks. An empty cell is `""` in CSV and TSV, and `None` elsewhere.
    """

    name: str
    columns: list[str]
    n_rows: int
    rows: Callable[[], Iterator[Row]]
    path: Path | None = None  # None for standard input.
    arrow_schema: Any = None  # Only Parquet has one.
    encoding: str | None = None  # Only text has one; "utf-8" has no byte-order mark.
    notes: list[str] = field(default_factory=list)  # What a user should know of the reading.

    def column(self, name: str) -> str:
        """Give the table's own spelling of a column name."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if fold(column) == fold(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ShortlistError(
                f"In {self.name}, {name!r} could mean {listed(matches)}. Give the exact name."
            )
        message = f"{self.name} has no column {name!r}. Its columns are: {listed(self.columns)}."
        if "1" not in self.columns and any(map(NUMBER_OR_DATE.fullmatch, [name, *self.columns])):
            message += f" If that row is data, give {option_name('no_header', True)}."
        raise ShortlistError(message)

    def chunks(self, size: int) -> Iterator[pd.DataFrame]:
        """Stream frames of up to `size` rows; a table with no rows gives one empty frame."""
        if size < 1:
            raise ShortlistError(f"The chunk size must be at least 1, not {size}.")
        rows, start = self.rows(), 0
        while (chunk := list(islice(rows, size))) or start == 0:
            yield self._frame(chunk, start)
            start += size

    def read(self) -> pd.DataFrame:
        return self._frame(list(self.rows()), 0)

    def _frame(self, rows: list[Row], start: int) -> pd.DataFrame:
        index = pd.RangeIndex(start, start + len(rows))
        return pd.DataFrame(rows, columns=self.columns, index=index, dtype=object)


def listed(names: Sequence[str], most: int = 50) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:80]) for name in names[:most]) + more


def grid_table(
    name: str, header: Header, body: Callable[[], Iterator[Numbered]], unit: str = "line"
) -> Table:
    """Read `body` once, so that a fault in the last row shows before any work is done.

    Its rows are as long as the header. Columns with no name and no value are left out, and so are
    the headings where they come again, as in files that were joined.
    """
    unused = {i for i, cell in enumerate(header.names) if is_blank(cell)}
    check_width(name, len(header.names) - len(unused))
    headings = header.rows[: header.start] if len(header.names) - len(unused) > 1 else []
    known, names = set(map(_heading_key, headings)), _heading_key(header.names)
    starts = {cell for key in known for cell in key}
    n_rows, repeats = 0, set()
    for number, row in body():
        if _heading_cell(row[0]) in starts or is_blank(row[0]):
            if (key := _heading_key(row)) in known:
                repeats.add(number)
                continue
            if known and sorted(key) == sorted(names):
                raise ShortlistError(
                    f"{name}, {unit} {number}: the header comes again with its columns in another "
                    "order. Put the columns below it in the order of the first header."
                )
        n_rows += 1
        unused = unused and {i for i in unused if is_blank(row[i])}
    kept = {i: column for i, column in enumerate(unique_names(header.names)) if i not in unused}
    check_width(name, len(kept))
    if not kept:
        raise ShortlistError(f"{name} is empty: it has no header and no rows.")

    def rows() -> Iterator[Row]:
        data = (row for number, row in body() if number not in repeats)
        return ([row[i] for i in kept] for row in data) if unused else data

    skipped = {
        "above the header": header.index,
        "of further headings below the header": max(header.start - header.index - 1, 0),
        f"where the header comes again (first at {unit} {min(repeats, default=0)})": len(repeats),
    }
    notes = [
        f"{name}: skipped {count:,} row{'s' * (count > 1)} {where}."
        for where, count in skipped.items()
        if count
    ]
    if header.first_row_is_odd:
        notes.append(f"{name}: the first row was read as data. If it is a heading, delete it.")
    return Table(name, list(kept.values()), n_rows, rows, notes=notes)


def _heading_cell(cell: object) -> str:
    # A file that was appended brings its byte-order mark, which hides a quote from the parser.
    return str(cell).strip(" \ufeff\"'").casefold()


def _heading_key(row: Row) -> tuple[str, ...]:
    return tuple(_heading_cell(cell) for cell in row if not is_blank(cell))


def unique_names(cells: Row) -> list[str]:
    """Name blank and repeated columns as pandas does: `Unnamed: 3`, `title.1`."""
    names = [f"Unnamed: {i}" if is_blank(cell) else str(cell) for i, cell in enumerate(cells)]
    taken, repeats = set(names), dict[str, int]()
    for i, name in enumerate(names):
        while name in repeats and names[i] in taken:
            repeats[name] += 1
            names[i] = f"{name}.{repeats[name]}"
        taken.add(names[i])
        repeats.setdefault(name, 0)
    return names


def filled_rows(name: str, unit: str, numbered: Iterable[tuple[int, Row]]) -> Iterator[Row]:
    for number, row in numbered:
        if not all(map(is_blank, row)):
            check_lengths(name, unit, number, row)
            yield row


def check_width(name: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ShortlistError(
            f"{name} has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Remove those that you don't need."
        )


def check_lengths(name: str, unit: str, number: int, cells: Iterable[object]) -> None:
    for cell in cells:
        if isinstance(cell, str) and len(cell) > MAX_TEXT_CHARS:
            raise ShortlistError(
                f"{name}, {unit} {number}: a text has {len(cell):,} characters; "
                f"the limit is {MAX_TEXT_CHARS:,}. Shorten or split it."
            )
