"""Open a file or standard input as a table."""

import bz2
import gzip
import logging
import lzma
import os
import re
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from shortlist.data.limits import check_unpacked
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.delimited import read_delimited
from shortlist.jobs.tables.records import looks_like_json, read_json
from shortlist.jobs.tables.table import Table
from shortlist.jobs.tables.text import TextFile, looks_like_fasttext, read_fasttext

logger = logging.getLogger("shortlist.tables")

DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_READABLE = (*DELIMITERS, *JSON_LINES, *_WORKBOOKS, ".json", ".parquet", ".txt", "")
_PART = re.compile(r"(.*?\.(?:xls[xm]?|ods|json|gz|bz2|xz))#(.*)", re.IGNORECASE)
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# Programs export these under the name of a workbook or a CSV file.
_OTHER_FORMATS = {
    r"<\?xml|<Workbook": "XML",
    r"<(!doctype|!--|html|head|meta|style|body|table|div)\b|MIME-Version:": "HTML",
    r"%PDF-": "PDF",
}


@dataclass(frozen=True)
class Source:
    """A table's path with the options for reading it. It goes wherever a path does."""

    path: str
    encoding: str | None = None
    header: bool = True

    def __fspath__(self) -> str:
        return self.path

    __str__ = __fspath__


def open_table(
    source: str | os.PathLike[str],
    wanted: Sequence[str] = (),
    encoding: str | None = None,
    header: bool = True,
) -> Table:
    """Open a table; the extension gives the format, and `-` is standard input.

    `wanted` are the columns that the caller will ask for, the text column first. They locate the
    header and the sheet, and name the column of plain lines; it is no error if some are absent.
    `book.xlsx#Recalls` names a sheet, and `file.json#results` a key. The `encoding` of a text file
    is detected if not given. With no `header`, the columns are named 1, 2 and so on.
    """
    if isinstance(source, Source):
        encoding, header = source.encoding, source.header
    name, part = os.fspath(source), None
    if not os.path.exists(name) and (match := _PART.fullmatch(name)):
        name, part = match[1], match[2]
    suffix = Path(re.sub(r"\.(gz|bz2|xz)$", "", name.lower())).suffix
    shown = "Standard input" if name == "-" else name
    request = _Request(shown, suffix, wanted, part, encoding, header)
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            if suffix not in _READABLE:
                raise ShortlistError(
                    f"Cannot read {name}: {suffix} is not a known format. Use .csv, .tsv, .xlsx, "
                    ".json, .jsonl, .parquet or .txt, and unpack any archive but .gz, .bz2 or .xz."
                )
            if name == "-" or not file.seekable():
                table = request.read_copy(file)
            else:
                table = request.read(Path(name).absolute())
                table.path = Path(name).absolute()
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged ({error}). Copy it again"
        raise ShortlistError(f"Cannot read {name}: {reason}.") from error
    for note in table.notes:
        logger.warning(note)
    return table


@dataclass(frozen=True)
class _Request:
    name: str
    suffix: str
    wanted: Sequence[str]
    part: str | None
    encoding: str | None
    header: bool

    def read_copy(self, stream: IO[bytes], packed_size: int | None = None) -> Table:
        """A stream can be read only once, so its copy lives as long as the table's rows."""
        descriptor, copy = tempfile.mkstemp(prefix="shortlist-")
        try:
            with open(descriptor, "wb") as file:
                while file.write(stream.read(1 << 20)):
                    check_unpacked(self.name, packed_size or file.tell(), file.tell())
            table = self.read(Path(copy), unpack=packed_size is None)
        except BaseException:
            os.unlink(copy)
            raise
        weakref.finalize(table.rows, Path(copy).unlink, missing_ok=True)
        return table

    def read(self, path: Path, unpack: bool = True) -> Table:
        """The first bytes tell the format, where the name may mislead."""
        with open(path, "rb") as raw:
            start = raw.read(8)
        if not start:
            raise ShortlistError(f"{self.name} is empty: it has no header and no rows.")
        for signature, opener in _COMPRESSED.items():
            if unpack and re.match(signature, start):
                with opener(path) as stream:
                    return self.read_copy(stream, path.stat().st_size)
        is_binary = b"\0\0" in start and self.suffix in _WORKBOOKS
        if is_binary or start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from shortlist.jobs.tables.workbooks import read_workbook

            return read_workbook(path, self.name, self.wanted, self.header, self.part)
        if self.suffix == ".parquet" or start.startswith(b"PAR1\x15"):
            from shortlist.jobs.tables.parquet import read_parquet

            return read_parquet(path, self.name)
        file = TextFile(path, self.name, self.encoding)
        table = self._read_text(file)
        table.encoding = file.encoding
        if not file.encoding.startswith("utf-8"):
            table.notes.insert(0, file.note)
        return table

    def _read_text(self, file: TextFile) -> Table:
        if self.suffix in (*JSON_LINES, ".json") or looks_like_json(file):
            return read_json(file, self.wanted, self.part)
        if looks_like_fasttext(file):
            return read_fasttext(file, self.wanted)
        delimiter = "\t" if self.suffix in _WORKBOOKS else DELIMITERS.get(self.suffix)
        first = next(filter(None, map(str.strip, file.lines())), "")
        for signature, kind in _OTHER_FORMATS.items():
            if delimiter and re.match(signature, first, re.IGNORECASE):
                raise ShortlistError(
                    f"{self.name} is {kind} under another name. Open it in a spreadsheet program, "
                    "and save it as .xlsx or .csv."
                )
        return read_delimited(file, self.wanted, self.header, delimiter)
