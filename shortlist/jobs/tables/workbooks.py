"""Read workbooks.

Calamine is quick, but it knows no number formats and holds each sheet as a full rectangle. An
xlsx file for which either matters is read cell by cell, with openpyxl.
"""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

import python_calamine as calamine

from shortlist.data.limits import check_unpacked
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.header import HEAD_ROWS, Header, Numbered, fold, is_blank
from shortlist.jobs.tables.table import Table, check_lengths, check_width, grid_table, listed

_SHEET_ROWS = 1_048_576
_MOST_EMPTY_CELLS = 2_000_000  # Calamine takes 32 bytes for each.
_CELL = re.compile(rb"""[\s"']r\s*=\s*["']([A-Za-z]+)(\d+)""")
# Zeros, with any signs between them: 0000, 00\-000, 00"."00.
_PADDED = re.compile(r"0(?:0|-|\\[^\d]|\"[^\"\d]*\"| )*0")
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass(frozen=True)
class _Sheet:
    rows: Callable[[], Iterator[Numbered]]
    size: int


def read_workbook(
    path: Path, name: str, wanted: Sequence[str], has_header: bool, sheet_name: str | None
) -> Table:
    """Read the named sheet, or the one that has the wanted columns, or else the largest."""
    sheets = _load(path, name, sheet_name)

    def rows(title: str) -> Iterator[Numbered]:
        for number, row in sheets[title].rows():
            if not all(map(is_blank, row)):
                check_lengths(name, "row", number, row)
                yield number, list(map(_value, row))

    heads = {title: head for title in sheets if (head := list(islice(rows(title), HEAD_ROWS)))}
    if not heads:
        raise ShortlistError(f"{name} is empty: it has no header and no rows.")
    headers = {title: Header(head, wanted, has_header) for title, head in heads.items()}
    fits = {title: (h.n_wanted, len(h.rows) > h.start) for title, h in headers.items()}
    rivals = [title for title in fits if fits[title] == max(fits.values())]
    best = max(rivals, key=lambda title: sheets[title].size)
    header = headers[best]
    if (header.n_wanted or not has_header) and len(rivals) > 1:
        raise ShortlistError(
            f"{name} has these columns on several sheets: {listed(rivals)}. "
            f'Name the one to read, as in "{name}#{rivals[0]}".'
        )
    return grid_table(name, header, lambda: islice(rows(best), header.start, None), "row")


def _load(path: Path, name: str, sheet_name: str | None) -> dict[str, _Sheet]:
    def chosen(visible: dict[str, bool]) -> list[str]:
        if sheet_name is None:
            return [title for title in visible if visible[title]]
        if titles := [title for title in visible if fold(title) == fold(sheet_name)]:
            return titles
        raise ShortlistError(
            f"{name} has no sheet {sheet_name!r}. Its sheets are: {listed(list(visible))}."
        )

    try:
        with open(path, "rb") as file:
            by_cell = zipfile.is_zipfile(file) and _needs_cells(file, name, path.stat().st_size)
            file.seek(0)
            return _by_cell(file, name, chosen) if by_cell else _by_rectangle(file, chosen)
    except (ShortlistError, KeyboardInterrupt, SystemExit):
        raise
    except (
        BaseException
    ) as error:  # The parsers raise many kinds, and a Rust panic is no Exception.
        raise ShortlistError(
            f"{name} is damaged, too large, locked with a password, or not a workbook "
            f"({str(error)[:200]}). Save it again as .xlsx or .csv."
        ) from error


def _by_rectangle(file: IO[bytes], chosen: Callable[..., list[str]]) -> dict[str, _Sheet]:
    def rows(sheet: Any) -> Iterator[Numbered]:
        return enumerate(sheet.iter_rows(preserve_errors=True), 1)

    with calamine.CalamineWorkbook.from_filelike(file) as book:
        visible = {
            sheet.name: sheet.visible == calamine.SheetVisibleEnum.Visible
            for sheet in book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        }
        sheets = [book.get_sheet_by_name(t, load_merged_cells=False) for t in chosen(visible)]
    return {s.name: _Sheet(partial(rows, s), s.height * s.width) for s in sheets if s.height}


def _by_cell(file: IO[bytes], name: str, chosen: Callable[..., list[str]]) -> dict[str, _Sheet]:
    import openpyxl

    def read(sheet: Any) -> _Sheet:
        sheet.reset_dimensions()
        rows = {
            number: {cell.column: _shown(cell) for cell in row if cell.value is not None}
            for number, row in enumerate(sheet.iter_rows(max_row=_SHEET_ROWS), 1)
            if row
        }
        columns = sorted(set().union(*rows.values()))
        check_width(name, len(columns))
        size = sum(map(len, rows.values()))
        return _Sheet(lambda: ((n, list(map(row.get, columns))) for n, row in rows.items()), size)

    with (
        warnings.catch_warnings(action="ignore"),  # They are about parts that are not read.
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        visible = {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}
        return {title: read(book[title]) for title in chosen(visible)}


def _shown(cell: Any) -> Any:
    """The value as Calamine gives it, but for a code that its format pads with zeros."""
    value = cell.value
    if isinstance(value, str):
        return re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    is_code = type(value) in (int, float) and value >= 0 and value % 1 == 0
    if is_code and _PADDED.fullmatch(layout := cell.number_format.removesuffix(";@")):
        pieces = re.sub(r'[\\"]', "", layout).split("0")[1:]
        digits = str(int(value)).zfill(len(pieces))
        extra = len(digits) - len(pieces)
        return digits[:extra] + "".join(map(str.__add__, digits[extra:], pieces))
    return value


def _value(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell or None
    if isinstance(cell, float) and cell.is_integer():
        return int(Decimal(repr(cell)))  # `int` alone would invent digits past the 17th.
    return getattr(cell, "value", cell)  # An error cell gives its text, such as #N/A.


def _needs_cells(file: IO[bytes], name: str, size: int) -> bool:
    with zipfile.ZipFile(file) as archive:
        check_unpacked(name, size, sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            with archive.open(member) as content:
                if member == "content.xml":
                    _check_ods(content, name)
                elif member.endswith("/styles.xml"):
                    codes = (item.get("formatCode", "") for _, item in iterparse(content))
                    if any(_PADDED.fullmatch(code.removesuffix(";@")) for code in codes):
                        return True
                elif member.endswith(".xml") and _is_mostly_empty(content):
                    return True
    return False


def _is_mostly_empty(sheet: IO[bytes]) -> bool:
    n_cells, height, width, tail = 0, 0, 0, b""
    while block := sheet.read(1 << 20):
        cells, tail = _CELL.findall(tail + block), block[-32:]
        n_cells += len(cells)
        height = max(height, *map(int, {row for _, row in cells}), 0)
        for letters in {letters.upper() for letters, _ in cells}:
            width = max(width, sum((c - 64) * 26**i for i, c in enumerate(letters[:-9:-1])))
    return height * width > _MOST_EMPTY_CELLS + 4 * n_cells


def _check_ods(content: IO[bytes], name: str) -> None:
    """Refuse a far-off cell, for which Calamine would fill all the rows before it."""
    n_cells = row = column = width = 0
    for _, item in iterparse(content):
        if item.tag in (f"{_ODS}table-cell", f"{_ODS}covered-table-cell"):
            column += int(item.get(f"{_ODS}number-columns-repeated", 1))
            if len(item) or any(key.endswith("value-type") for key in item.attrib):
                n_cells, width = n_cells + 1, max(width, column)
                item.set("filled", "")
        elif item.tag == f"{_ODS}table-row":
            row, column = row + int(item.get(f"{_ODS}number-rows-repeated", 1)), 0
            is_filled = any("filled" in cell.attrib for cell in item)
            if is_filled and row * width > _MOST_EMPTY_CELLS + 20 * n_cells:
                raise ShortlistError(
                    f"{name} has a cell in row {row:,}, far from the others. Delete it, or save "
                    "the workbook as .xlsx."
                )
            item.clear()
        elif item.tag == f"{_ODS}table":
            row = width = 0
