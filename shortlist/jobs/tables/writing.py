"""Write a table in chunks, whole or not at all."""

import csv
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from shortlist.data.cells import as_json, as_text, plain_rows
from shortlist.errors import ShortlistError
from shortlist.files import atomic_path
from shortlist.jobs.tables.formulas import guard
from shortlist.jobs.tables.reading import DELIMITERS, JSON_LINES
from shortlist.jobs.tables.table import Layout, Sink, Table


@dataclass
class TableWriter:
    """Takes frames that all have the columns of the first. Their index is not written."""

    open_sink: Callable[[list[str]], Sink]
    columns: list[str] | None = None

    def write(self, frame: pd.DataFrame) -> None:
        frame = frame.rename(columns=str)
        if self.columns is None:
            if repeated := list(frame.columns[frame.columns.duplicated()]):
                raise ShortlistError(f"Two columns are named {repeated[0]!r}. Rename one of them.")
            self.columns, self._sink = list(frame), self.open_sink(list(frame))
        elif list(frame) != self.columns:
            raise ShortlistError(f"A chunk has the columns {list(frame)}, not {self.columns}.")
        self._sink(frame)


@contextmanager
def write_table(
    path: str | os.PathLike[str], like: Table | None = None, layout: Layout | None = None
) -> Iterator[TableWriter]:
    """Write the format that the extension names, or CSV to standard output for `-`.

    Nothing appears until the block ends without an error, and a path that cannot be written is
    refused on entry. `like` is the input whose rows are being copied: it is never replaced, its
    Parquet types are kept, and its size is checked against the format's limit on entry.
    """
    name = os.fspath(path)
    suffix = ".csv" if name == "-" else Path(name).suffix.lower()
    if suffix not in (*DELIMITERS, *JSON_LINES, ".xlsx", ".parquet"):
        raise ShortlistError(
            f"Cannot tell which format to write from the name {Path(name).name!r}. "
            "End it in .csv, .tsv, .xlsx, .jsonl or .parquet, or give - for standard output."
        )
    if like and like.path and os.path.exists(name) and like.path.samefile(name):
        raise ShortlistError(f"The output {name} would replace the input. Choose another name.")
    if suffix == ".xlsx":
        from shortlist.jobs.tables.xlsx import check_sheet_rows, xlsx_sink

        check_sheet_rows(like.n_rows if like else 0)
        sink: Callable[..., AbstractContextManager[Sink]] = partial(xlsx_sink, layout=layout)
    elif suffix == ".parquet":
        from shortlist.jobs.tables.parquet import parquet_sink

        sink = partial(parquet_sink, like=like)
    else:
        # Excel takes a file for UTF-8 only if it has a byte-order mark. A program that made an
        # input with none may trip over one.
        for_program = name == "-" or (like and (like.encoding == "utf-8" or like.arrow_schema))
        encoding = "utf-8" if for_program or suffix in JSON_LINES else "utf-8-sig"
        sink = partial(_text_sink, delimiter=DELIMITERS.get(suffix), encoding=encoding)
    with _stdout_path() if name == "-" else atomic_path(name) as draft, ExitStack() as stack:
        writer = TableWriter(lambda columns: stack.enter_context(sink(draft, columns)))
        yield writer
        if writer.columns is None:
            writer.write(pd.DataFrame(columns=like.columns if like else []))


@contextmanager
def _stdout_path() -> Iterator[Path]:
    """Hold the table back, so that the next program in a pipe never gets half of it."""
    with tempfile.TemporaryDirectory(prefix="shortlist-") as folder:
        path = Path(folder, "table.csv")
        with atomic_path(path) as temporary:
            yield temporary
        sys.stdout.flush()
        with open(path, "rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()


@contextmanager
def _text_sink(
    path: Path, columns: list[str], delimiter: str | None, encoding: str
) -> Iterator[Sink]:
    """CSV or TSV, or with no delimiter JSON Lines."""
    with open(path, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
        if delimiter:
            writer = csv.writer(file, delimiter=delimiter)
            writer.writerow(map(guard, columns))
            yield lambda frame: writer.writerows(
                [guard(as_text(value)) for value in row] for row in plain_rows(frame)
            )
        else:
            yield lambda frame: file.writelines(
                as_json(dict(zip(columns, row, strict=True))) + "\n" for row in plain_rows(frame)
            )
