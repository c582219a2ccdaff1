"""Read and write Excel workbooks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import python_calamine as calamine
import xlsxwriter

from shortlist.data.cells import as_text, encodable, plain_rows
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.header import HEAD_ROWS, Header, fold
from shortlist.jobs.tables.table import Row, Sink, Table, filled_rows, grid_table

MAX_SHEET_ROWS = 1_048_575  # Below the header.
MAX_CELL_CHARS = 32_767
_EXACT = {int: 10**15, float: math.inf}  # Excel keeps 15 digits.
_DATE_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def read_xlsx(path: Path, name: str, wanted: Sequence[str], sheet_name: str | None) -> Table:
    """Read the named sheet, or the one that has the wanted columns, or else the largest."""
    sheets = {sheet.name: sheet for sheet in _load_sheets(path, name, sheet_name) if sheet.height}

    def rows(title: str) -> Iterator[Row]:
        stored: Any = enumerate(sheets[title].iter_rows(preserve_errors=True), 1)
        return (list(map(_read_value, row)) for row in filled_rows(name, "row", stored))

    heads = {title: head for title in sheets if (head := list(islice(rows(title), HEAD_ROWS)))}
    if not heads:
        raise ShortlistError(f"{name} is empty: it has no header and no rows.")
    headers = {title: Header(head, wanted) for title, head in heads.items()}
    fits = {title: (h.n_wanted, len(h.rows) > h.index + 1) for title, h in headers.items()}
    rivals = [title for title in fits if fits[title] == max(fits.values())]
    best = max(rivals, key=lambda title: sheets[title].height * sheets[title].width)
    header = headers[best]
    if header.n_wanted and len(rivals) > 1:
        raise ShortlistError(
            f"{name} has these columns on several sheets: {', '.join(map(repr, rivals))}. "
            f'Name the one to read, as in "{name}#{rivals[0]}".'
        )
    return grid_table(name, header.names, lambda: islice(rows(best), header.index + 1, None))


def _load_sheets(path: Path, name: str, sheet_name: str | None) -> list[calamine.CalamineSheet]:
    try:
        with open(path, "rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
            if sheet_name is None:
                chosen = [s for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
            elif not (chosen := [s for s in sheets if fold(s.name) == fold(sheet_name)]):
                raise ShortlistError(
                    f"{name} has no sheet {sheet_name!r}. "
                    f"Its sheets are: {', '.join(repr(s.name) for s in sheets)}."
                )
            return [book.get_sheet_by_name(s.name, load_merged_cells=False) for s in chosen]
    except calamine.CalamineError as error:
        raise ShortlistError(
            f"{name} is damaged, too large, locked with a password, or not a workbook ({error}). "
            "Save it again as .xlsx or .csv."
        ) from error


def _read_value(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell or None
    if isinstance(cell, float) and cell.is_integer():
        return int(Decimal(repr(cell)))  # `int` alone would invent digits past the 17th.
    return getattr(cell, "value", cell)  # An error cell gives its text, such as #N/A.


def check_sheet_rows(n_rows: int) -> None:
    if n_rows > MAX_SHEET_ROWS:
        raise ShortlistError(
            f"An xlsx sheet holds at most {MAX_SHEET_ROWS:,} rows below its header, and this "
            "table has more. Write .csv or .parquet instead."
        )


@contextmanager
def xlsx_sink(path: Path, columns: list[str]) -> Iterator[Sink]:
    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    book = xlsxwriter.Workbook(path, options)
    sheet = book.add_worksheet()
    sheet.freeze_panes(1, 0)
    formats = {kind: book.add_format({"num_format": code}) for kind, code in _DATE_FORMATS.items()}
    for column, name in enumerate(columns):
        sheet.set_column(column, column, 20)  # At the default width a date shows as ####.
        _write_text(sheet, 0, column, name, name)
    row = 0

    def write(frame: pd.DataFrame) -> None:
        nonlocal row
        check_sheet_rows(row + len(frame))
        for values in plain_rows(frame):
            row += 1
            for column, value in enumerate(values):
                if isinstance(value, bool):
                    sheet.write_boolean(row, column, value)
                elif isinstance(value, int | float) and abs(value) < _EXACT.get(type(value), 0):
                    sheet.write_number(row, column, value)
                elif _is_sheet_date(value):
                    kind = next(kind for kind in formats if isinstance(value, kind))
                    sheet.write_datetime(row, column, value, formats[kind])
                elif text := as_text(value):
                    _write_text(sheet, row, column, text, columns[column])

    try:
        yield write
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None  # The OSError, which tells a full disk from other causes.
    finally:
        with suppress(OSError):
            sheet.row_data_fh.close()


def _is_sheet_date(value: Any) -> bool:
    if getattr(value, "tzinfo", None):
        return False
    return value.year > 1900 if isinstance(value, date) else isinstance(value, time | timedelta)


def _write_text(sheet: Any, row: int, column: int, text: str, column_name: str) -> None:
    text = encodable(text)
    length = len(text.encode("utf-16-le")) // 2  # As Excel counts.
    if length > MAX_CELL_CHARS:
        raise ShortlistError(
            f"Row {row}, column {column_name[:80]!r} has {length:,} characters, and an xlsx cell "
            f"holds at most {MAX_CELL_CHARS:,}. Write .csv or .parquet instead."
        )
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would copy this into the sheet as XML; in pieces it is escaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
