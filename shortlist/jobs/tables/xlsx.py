"""Read and write Excel workbooks."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from shortlist.data.cells import as_text, encodable, plain
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.grid import grid_table
from shortlist.jobs.tables.header import HEAD_ROWS, find_header, fold, is_blank
from shortlist.jobs.tables.table import Table, check_lengths

MAX_SHEET_ROWS = 1_048_575  # Below the header.
MAX_CELL_CHARS = 32_767
_EXACT_NUMBERS = 10**15  # Excel keeps 15 digits.
_DATE_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def read_xlsx(path: Path, name: str, wanted: Sequence[str], sheet_name: str | None) -> Table:
    """Read the named sheet, or the one that has the wanted columns, or else the largest."""
    sheets = _load_sheets(path, name, sheet_name)
    heads = {s.name: head for s in sheets if (head := list(islice(_rows(s, name), HEAD_ROWS)))}
    if not heads:
        raise ShortlistError(f"{name} is empty: it has no header and no rows.")
    headers = {title: find_header(head, wanted) for title, head in heads.items()}

    def merit(sheet: CalamineSheet) -> tuple[int, bool]:
        header = headers[sheet.name]
        return header.n_wanted, len(heads[sheet.name]) > header.index + 1

    sheets = [sheet for sheet in sheets if sheet.name in heads]
    best = max(sheets, key=lambda sheet: (merit(sheet), sheet.height * sheet.width))
    rivals = [sheet.name for sheet in sheets if merit(sheet) == merit(best)]
    header = headers[best.name]
    if header.n_wanted and len(rivals) > 1:
        raise ShortlistError(
            f"{name} has these columns on several sheets: {', '.join(map(repr, rivals))}. "
            f'Name the one to read, as in "{name}#{rivals[0]}".'
        )
    names = heads[best.name][header.index]
    return grid_table(name, names, lambda: islice(_rows(best, name), header.index + 1, None))


def _load_sheets(path: Path, name: str, sheet_name: str | None) -> list[CalamineSheet]:
    try:
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            if sheet_name is None:
                chosen = [s for s in sheets if s.visible == SheetVisibleEnum.Visible]
            elif not (chosen := [s for s in sheets if fold(s.name) == fold(sheet_name)]):
                raise ShortlistError(
                    f"{name} has no sheet {sheet_name!r}. "
                    f"Its sheets are: {', '.join(repr(s.name) for s in sheets)}."
                )
            return [book.get_sheet_by_name(s.name, load_merged_cells=False) for s in chosen]
    except CalamineError as error:
        raise ShortlistError(
            f"{name} is damaged, too large, locked with a password, or not a workbook ({error}). "
            "Save it again as .xlsx or .csv."
        ) from error


def _rows(sheet: CalamineSheet, name: str) -> Iterator[list[Any]]:
    if not sheet.height:
        return
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for number, row in enumerate(rows, 1):
        if not all(map(is_blank, row)):
            check_lengths(name, "row", number, row)
            yield [_read_value(cell) for cell in row]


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
def xlsx_sink(path: Path, columns: list[str]) -> Iterator[Callable[[pd.DataFrame], None]]:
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
        for values in frame.itertuples(index=False, name=None):
            row += 1
            for column, value in enumerate(map(plain, values)):
                if isinstance(value, bool):
                    sheet.write_boolean(row, column, value)
                elif _is_exact_number(value):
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


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and abs(value) < _EXACT_NUMBERS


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
