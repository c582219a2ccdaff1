"""Read CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal

from shortlist.data.limits import MAX_TEXT_CHARS
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.formulas import is_our_output, unguard
from shortlist.jobs.tables.header import HEAD_ROWS, Header, Numbered
from shortlist.jobs.tables.quotes import Record, check_quotes
from shortlist.jobs.tables.table import Table, check_lengths, grid_table
from shortlist.jobs.tables.text import FENCE, TextFile, read_lines

_ONE_COLUMN = "\uffff"  # Not a character, so it splits nothing.
_EXCEL_HINT = re.compile(r'"?sep=([^"\\\r\n ])"?[,;\t]*\s*', re.IGNORECASE)
_NAME = re.compile(r"([^\W\d][\w.-]*( [\w.-]+){0,2})?")


def read_delimited(
    file: TextFile, wanted: Sequence[str], header: bool, usual_delimiter: str | None
) -> Table:
    """With no usual delimiter, the file is one text a line unless its first rows show a table."""
    hint = _EXCEL_HINT.fullmatch(next(file.lines()))
    delimiters = hint[1] if hint else dict.fromkeys((usual_delimiter or "\t") + ",;\t|")
    best = max((_Dialect(file, wanted, header, each) for each in delimiters), key=_Dialect.fit)
    first = best.header.rows[best.header.index] if best.header.rows else []
    if first and not (best.header.is_grid or (best.header.n_wanted and len(first) > 1)):
        best = replace(best, delimiter=_ONE_COLUMN)
    elif first and all(cell.startswith(" ") for cell in first[1:]):
        best = replace(best, padded=True)
    if usual_delimiter or best.shows_a_table():
        return best.with_its_quoting().table()
    return read_lines(file, wanted)


@dataclass(frozen=True)
class _Dialect:
    """One way to split a file.

    A quote in a text is `doubled` by the standard, or follows a backslash, where other backslashes
    are `escaped` too or are `bare`. `typed` is the standard with leave for quotes that a person
    put in a text.
    """

    file: TextFile
    wanted: Sequence[str]
    has_header: bool
    delimiter: str
    padded: bool = False  # A space follows each delimiter.
    quoting: Literal["typed", "doubled", "escaped", "bare"] = "typed"

    @cached_property
    def header(self) -> Header:
        head, extra_lines = [], 0
        with suppress(ShortlistError):  # Under the right dialect, reading the table reports it.
            for line, row, lines in islice(self._records(), HEAD_ROWS):
                head.append((line - extra_lines, row))
                extra_lines += len(lines) - 1
        return Header(head, self.wanted, self.has_header)

    def fit(self) -> tuple[float, ...]:
        header = self.header
        return header.n_wanted, header.is_grid, header.regularity, -header.index, len(header.names)

    def shows_a_table(self) -> bool:
        header = self.header
        if header.n_wanted:
            return header.is_grid or header.index == 0
        if not self.has_header:
            return header.is_grid and self.delimiter == "\t"
        # A mistyped column name must not turn a table's rows into texts.
        named = len(header.rows) > 1 and all(map(_NAME.fullmatch, header.names))
        regular = header.is_grid and header.regularity == 1 and not self.padded
        return regular and (named or not self.wanted)

    def with_its_quoting(self) -> "_Dialect":
        """The first quoting that the whole file keeps to, if a backslash leaves any doubt."""
        if any('\\"' in line for line in self.file.lines()):
            for quoting in ("doubled", "escaped", "bare"):
                with suppress(ShortlistError):
                    dialect = replace(self, quoting=quoting)
                    deque(dialect._rows(), maxlen=0)
                    return dialect
        return self

    def table(self) -> Table:
        name, header = self.file.name, self.header
        if is_our_output(header.names):
            header.names = unguard(header.names)
            return grid_table(name, header, lambda: ((n, unguard(r)) for n, r in self._rows()))
        notes = []
        if any('"' in line for line in self.file.lines()):
            records = islice(self._records(), header.index + self.has_header, None)
            notes = check_quotes(
                name, records, self.delimiter + " " * self.padded, len(header.names)
            )
        table = grid_table(name, header, self._rows)
        table.notes += notes
        return table

    def _rows(self) -> Iterator[Numbered]:
        """The rows below the headings, each as long as the header."""
        width = len(self.header.names)
        for line, row, _ in islice(self._records(), self.header.start, None):
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise ShortlistError(
                        f"{self.file.name}, line {line}: the row has {len(row)} cells, but the "
                        f"table has {width} columns. Put double quotes around a text that holds "
                        f"{self.delimiter!r}, or add the extra column to every row."
                    )
                row = row[:width] + [""] * (width - len(row))
            yield line, row

    def _records(self) -> Iterator[Record]:
        """Each row that is not empty."""
        # The limit is global to the process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TEXT_CHARS))
        lines: list[str] = []

        def remembered() -> Iterator[str]:
            for line in self.file.lines():
                lines.append(line)
                yield re.sub(r'\\(?!")', r"\\\\", line) if self.quoting == "bare" else line

        reader = csv.reader(
            remembered(),
            delimiter=self.delimiter,
            skipinitialspace=self.padded,
            escapechar="\\" if self.quoting in ("escaped", "bare") else None,
            strict=True,
        )
        fenced = False
        while True:
            start, lines = reader.line_num + 1, []
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error:
                row = self._split_typed_line(start, lines)
            content = "".join(row)
            if len(content) > MAX_TEXT_CHARS:
                check_lengths(self.file.name, "line", start, row)
            if self.quoting != "typed" and not self._keeps_to_quoting(content, "".join(lines)):
                raise self._bad_quote(start)
            if (start == 1 and content.startswith(FENCE)) or (fenced and content == FENCE):
                fenced = True
            elif content.strip() and not (start == 1 and _EXCEL_HINT.fullmatch(lines[0])):
                yield start, row, lines

    def _keeps_to_quoting(self, content: str, raw: str) -> bool:
        n_quotes = content.count('"')
        if self.quoting == "doubled":
            return not n_quotes or raw.count('"') >= 2 * n_quotes + 2
        if self.quoting == "escaped":
            escaped = re.findall(r"\\(.)", raw, re.DOTALL)
            return n_quotes == escaped.count('"') and not "".join(escaped).strip(
                "\"'\\\r\n" + self.delimiter
            )
        return n_quotes == raw.count('\\"')

    def _split_typed_line(self, start: int, lines: list[str]) -> list[str]:
        """Split a line such as `7,"Best" jam`, whose quotes are text, if they pair up."""
        if self.quoting != "typed" or len(lines) != 1 or lines[0].count('"') % 2:
            raise self._bad_quote(start)
        delimiter, padding = re.escape(self.delimiter), " *" if self.padded else ""
        cell = rf'{padding}(?:"((?:[^"]|"")*+)" *|([^{delimiter}]*)){delimiter}'
        cells = re.findall(cell, lines[0].rstrip("\r\n") + self.delimiter)
        if any(bare[:1] == '"' and (bare.count('"') % 2 or '\\"' in bare) for _, bare in cells):
            raise self._bad_quote(start)
        return [bare or quoted.replace('""', '"') for quoted, bare in cells]

    def _bad_quote(self, line: int) -> ShortlistError:
        return ShortlistError(
            f'{self.file.name}, line {line}: a quote (") opens a cell and is not closed at its '
            'end. Close it, and double any quote inside the cell ("").'
        )
