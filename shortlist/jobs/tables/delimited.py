"""Read CSV, TSV and plain lines, and keep a spreadsheet from running their cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from shortlist.data.limits import MAX_TEXT_CHARS
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.header import HEAD_ROWS, Header
from shortlist.jobs.tables.table import Row, Table, check_lengths, filled_rows, grid_table
from shortlist.jobs.tables.text import FENCE, TextFile

_ONE_COLUMN = "\uffff"  # Not a character, so it splits nothing.
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_NAME = re.compile(r"([^\W\d][\w.-]*( [\w.-]+){0,2})?")
# Leading apostrophes are looked past, so `'=1` is guarded too and the mapping stays one to one.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠].)", re.DOTALL)
_NUMBER = re.compile(r"'* *[+-][.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?%? *")


def guard(cell: str) -> str:
    if cell[:1].isalnum():  # most cells, and far quicker than the pattern
        return cell
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _unguard(row: Row) -> Row:
    return [cell[1:] if cell.startswith("'") and guard(cell) != cell else cell for cell in row]


def read_delimited(file: TextFile, wanted: Sequence[str], usual_delimiter: str | None) -> Table:
    """With no usual delimiter, the file is one text a line unless a header shows a table."""
    hint = _EXCEL_HINT.fullmatch(next(file.lines()))
    delimiters = hint[1] if hint else dict.fromkeys((usual_delimiter or "\t") + ",;\t|")
    dialects = [_Dialect(file, wanted, delimiter) for delimiter in delimiters]
    best = max(dialects, key=_Dialect.fit)
    names = best.header.names
    if names and not (best.header.is_grid or (best.header.n_wanted and len(names) > 1)):
        best = _Dialect(file, wanted, _ONE_COLUMN)
    elif names and all(name.startswith(" ") for name in names[1:]):
        best = _Dialect(file, wanted, best.delimiter, padded=True)
    if usual_delimiter or best.shows_a_header(wanted):
        return best.table()

    def lines() -> Iterator[Row]:
        rows = ([line.rstrip("\r\n")] for line in file.lines())
        return filled_rows(file.name, "line", enumerate(rows, 1))

    return grid_table(file.name, [wanted[0] if wanted else "text"], lines)


class _Dialect:
    """One way to split a file. If `padded`, a space follows each delimiter."""

    def __init__(
        self, file: TextFile, wanted: Sequence[str], delimiter: str, padded: bool = False
    ) -> None:
        self.file, self.delimiter, self.padded = file, delimiter, padded
        head = []
        with suppress(ShortlistError):  # Under the right dialect, reading the table reports it.
            for _, row in islice(self.records(), HEAD_ROWS):
                head.append(row)
        self.header = Header(head, wanted)

    def fit(self) -> tuple[float, ...]:
        header = self.header
        return header.n_wanted, header.is_grid, header.regularity, -header.index, len(header.names)

    def shows_a_header(self, wanted: Sequence[str]) -> bool:
        header = self.header
        if header.n_wanted:
            return header.is_grid or header.index == 0
        # A mistyped column name must not turn a table's rows into texts.
        named = not wanted or (len(header.rows) > 1 and all(map(_NAME.fullmatch, header.names)))
        return named and header.is_grid and header.regularity == 1 and not self.padded

    def table(self) -> Table:
        names, width = self.header.names, len(self.header.names)
        # Apostrophes are taken for guards only beside the columns of an output.
        guarded = any(name.endswith("_pred") and f"{name[:-4]}set" in names for name in names)

        def body() -> Iterator[Row]:
            for line, row in islice(self.records(), self.header.index + 1, None):
                if len(row) != width:
                    if "".join(row[width:]).strip():
                        raise ShortlistError(
                            f"{self.file.name}, line {line}: the row has {len(row)} cells, but the "
                            f"header has {width}. Put double quotes around a text that holds "
                            f"{self.delimiter!r}, or name the extra column."
                        )
                    row = row[:width] + [""] * (width - len(row))
                yield _unguard(row) if guarded else row

        return grid_table(self.file.name, _unguard(names) if guarded else names, body)

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with the line on which it starts."""
        # The limit is global to the process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TEXT_CHARS))
        line, fenced = "", False
        lines = (line := each for each in self.file.lines())
        reader = csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.padded, strict=True
        )
        while True:
            start = reader.line_num + 1
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                row = self._split_typed_line(line) if reader.line_num == start else []
                if not row:
                    raise ShortlistError(
                        f'{self.file.name}, line {start}: a quote (") opens a cell and is not '
                        'closed at its end. Close it, and double any quote inside the cell ("").'
                    ) from error
            content = "".join(row)
            if len(content) > MAX_TEXT_CHARS:
                check_lengths(self.file.name, "line", start, row)
            if (start == 1 and content.startswith(FENCE)) or (fenced and content == FENCE):
                fenced = True
            elif content.strip() and not (start == 1 and _EXCEL_HINT.fullmatch(line)):
                yield start, row

    def _split_typed_line(self, line: str) -> list[str]:
        """Split a line such as `7,"Best" jam`, whose quotes are text, if they pair up."""
        delimiter, padding = re.escape(self.delimiter), " *" if self.padded else ""
        cell = rf'{padding}(?:"((?:[^"]|"")*+)" *|([^{delimiter}]*)){delimiter}'
        cells = re.findall(cell, line.rstrip("\r\n") + self.delimiter)
        if line.count('"') % 2 or any(bare[:1] == '"' and bare.count('"') % 2 for _, bare in cells):
            return []
        return [bare or quoted.replace('""', '"') for quoted, bare in cells]
