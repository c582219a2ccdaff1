"""Open a file or standard input as a table."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from shortlist.errors import ShortlistError
from shortlist.jobs.tables.delimited import read_delimited, read_lines_or_delimited
from shortlist.jobs.tables.jsonl import read_jsonl, starts_with_record
from shortlist.jobs.tables.table import Table
from shortlist.jobs.tables.text import TextFile

DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_READABLE = (*DELIMITERS, *JSON_LINES, *_WORKBOOKS, ".json", ".parquet", ".txt", "")


def open_table(source: str | os.PathLike[str], wanted: Sequence[str] = ()) -> Table:
    """Open a table; the extension gives the format, and `-` is standard input.

    `wanted` are the columns that the caller will ask for, the text column first. They locate the
    header and the sheet, and name the column of plain lines; it is no error if some are absent.
    `book.xlsx#Recalls` names a sheet.
    """
    name = os.fspath(source)
    try:
        if name == "-":
            return _read_stream(sys.stdin.buffer, "Standard input", "", wanted)
        name, sheet = _split_sheet(name)
        path, suffix = Path(name), Path(name).suffix.lower()
        with open(path, "rb") as file:
            if suffix not in _READABLE:
                raise ShortlistError(
                    f"Cannot read {name}: {suffix} is not a known format. "
                    "Use .csv, .tsv, .xlsx, .jsonl, .parquet or .txt."
                )
            if not file.seekable():
                return _read_stream(file, name, suffix, wanted)
        table = _read(path.absolute(), name, suffix, wanted, sheet)
    except OSError as error:
        raise ShortlistError(f"Cannot read {name}: {error.strerror or error}.") from error
    table.path = path.absolute()
    return table


def _split_sheet(name: str) -> tuple[str, str | None]:
    if not os.path.exists(name):
        for suffix in _WORKBOOKS:
            if (start := name.lower().find(f"{suffix}#")) >= 0:
                end = start + len(suffix)
                return name[:end], name[end + 1 :]
    return name, None


def _read_stream(stream: BinaryIO, name: str, suffix: str, wanted: Sequence[str]) -> Table:
    """A pipe can be read only once, so it is copied to a file that lives as long as its rows."""
    descriptor, copy = tempfile.mkstemp(prefix="shortlist-")
    try:
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(stream, file)
        table = _read(Path(copy), name, suffix, wanted, None)
    except BaseException:
        os.unlink(copy)
        raise
    weakref.finalize(table.rows, Path(copy).unlink, missing_ok=True)
    return table


def _read(path: Path, name: str, suffix: str, wanted: Sequence[str], sheet: str | None) -> Table:
    with open(path, "rb") as raw:
        start = raw.read(5)
    if not start:
        raise ShortlistError(f"{name} is empty: it has no header and no rows.")
    if suffix in _WORKBOOKS or start.startswith(b"PK\x03\x04"):
        from shortlist.jobs.tables.xlsx import read_xlsx

        return read_xlsx(path, name, wanted, sheet)
    if suffix == ".parquet" or start == b"PAR1\x15":
        from shortlist.jobs.tables.parquet import read_parquet

        return read_parquet(path, name)
    file = TextFile(path, name)
    if suffix in DELIMITERS:
        table = read_delimited(file, wanted, DELIMITERS[suffix])
    elif suffix in (*JSON_LINES, ".json") or starts_with_record(file):
        table = read_jsonl(file)
    else:
        table = read_lines_or_delimited(file, wanted)
    table.unmarked_utf8 = file.unmarked_utf8
    return table
