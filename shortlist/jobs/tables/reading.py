"""Open a file or standard input as a table."""

import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from shortlist.errors import ShortlistError
from shortlist.jobs.tables.delimited import read_delimited
from shortlist.jobs.tables.table import Table
from shortlist.jobs.tables.text import TextFile, json_records, read_jsonl

DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SHEET = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, _WORKBOOKS))}))#(.*)", re.IGNORECASE)
_READABLE = (*DELIMITERS, *JSON_LINES, *_WORKBOOKS, ".json", ".parquet", ".txt", "")


def open_table(
    source: str | os.PathLike[str], wanted: Sequence[str] = (), encoding: str | None = None
) -> Table:
    """Open a table; the extension gives the format, and `-` is standard input.

    `wanted` are the columns that the caller will ask for, the text column first. They locate the
    header and the sheet, and name the column of plain lines; it is no error if some are absent.
    `book.xlsx#Recalls` names a sheet. The `encoding` of a text file is detected if not given.
    """
    name, sheet = os.fspath(source), None
    if not os.path.exists(name) and (match := _SHEET.fullmatch(name)):
        name, sheet = match[1], match[2]
    suffix = Path(name).suffix.lower()
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            if suffix not in _READABLE:
                raise ShortlistError(
                    f"Cannot read {name}: {suffix} is not a known format. "
                    "Use .csv, .tsv, .xlsx, .jsonl, .parquet or .txt."
                )
            if name != "-" and file.seekable():
                table = _read(Path(name).absolute(), name, wanted, sheet, encoding)
                table.path = Path(name).absolute()
                return table
            # A pipe can be read only once, so its copy lives as long as the table's rows.
            with tempfile.NamedTemporaryFile(prefix="shortlist-", delete=False) as copy:
                remove = weakref.finalize(copy, os.unlink, copy.name)
                shutil.copyfileobj(file, copy)
        shown = "Standard input" if name == "-" else name
        table = _read(Path(copy.name), shown, wanted, sheet, encoding)
    except OSError as error:
        raise ShortlistError(f"Cannot read {name}: {error.strerror or error}.") from error
    weakref.finalize(table.rows, os.unlink, copy.name)
    remove.detach()
    return table


def _read(
    path: Path, name: str, wanted: Sequence[str], sheet: str | None, encoding: str | None
) -> Table:
    suffix = Path(name).suffix.lower()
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
    file = TextFile(path, name, encoding)
    is_json = suffix in (*JSON_LINES, ".json")
    with suppress(ShortlistError):
        is_json = is_json or (suffix not in DELIMITERS and any(json_records(file)))
    table = read_jsonl(file) if is_json else read_delimited(file, wanted, DELIMITERS.get(suffix))
    table.encoding = file.encoding
    return table
