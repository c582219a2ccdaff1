"""Write Excel workbooks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter

from shortlist.data.cells import as_text, encodable, plain_rows
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.table import Layout, Sink

MAX_SHEET_ROWS = 1_048_575  # Below the header.
MAX_CELL_CHARS = 32_767
_EXACT = {int: 10**15, float: math.inf}  # Excel keeps 15 digits.
_DATE_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def check_sheet_rows(n_rows: int) -> None:
    if n_rows > MAX_SHEET_ROWS:
        raise ShortlistError(
            f"An xlsx sheet holds at most {MAX_SHEET_ROWS:,} rows below its header, and this "
            "table has more. Write .csv or .parquet instead."
        )


@contextmanager
def xlsx_sink(path: Path, columns: list[str], layout: Layout | None = None) -> Iterator[Sink]:
    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    book = xlsxwriter.Workbook(path, options)
    sheet = book.add_worksheet()
    sheet.freeze_panes(1, 0)
    formats = {kind: book.add_format({"num_format": code}) for kind, code in _DATE_FORMATS.items()}
    for column, name in enumerate(columns):
        sheet.set_column(column, column, 20)  # At the default width a date shows as ####.
        write_text(sheet, 0, column, name, name)
    if layout:
        layout(book, sheet)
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
                    write_text(sheet, row, column, text, columns[column])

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


def write_text(sheet: Any, row: int, column: int, text: str, column_name: str) -> None:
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
