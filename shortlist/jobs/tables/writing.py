"""Write a table in chunks, whole or not at all."""

import csv
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from shortlist.data.cells import as_json, as_text, plain
from shortlist.errors import ShortlistError
from shortlist.files import atomic_path
from shortlist.jobs.tables.formulas import guard
from shortlist.jobs.tables.reading import DELIMITERS, JSON_LINES
from shortlist.jobs.tables.table import Table

Sink = Callable[[pd.DataFrame], None]


class TableWriter:
    """Takes frames that all have the columns of the first. Their index is not written."""

    def __init__(self, open_sink: Callable[[list[str]], Sink]) -> None:
        self._open_sink = open_sink
        self._sink: Sink | None = None
        self.columns: list[str] = []

    def write(self, frame: pd.DataFrame) -> None:
        columns = [str(name) for name in frame.columns]
        if self._sink is None:
            if len(set(columns)) < len(columns):
                repeated = next(name for name in columns if columns.count(name) > 1)
                raise ShortlistError(f"Two columns are named {repeated!r}. Rename one of them.")
            self.columns, self._sink = columns, self._open_sink(columns)
        elif columns != self.columns:
            raise ShortlistError(f"A chunk has the columns {columns}, not {self.columns}.")
        self._sink(frame.set_axis(columns, axis="columns"))


@contextmanager
def write_table(
    path: str | os.PathLike[str],
    like: Table | None = None,
    before_replacing: Callable[[], None] = lambda: None,
) -> Iterator[TableWriter]:
    """Write the format that the extension names, or CSV to standard output for `-`.

    Nothing appears until the block ends without an error, and a path that cannot be written is
    refused on entry. `like` is the input whose rows are being copied: it is never replaced, its
    Parquet types are kept, and its size is checked against the format's limit on entry.
    `before_replacing` is called once the draft is complete, and may raise to keep the old file.
    """
    name = os.fspath(path)
    suffix = ".csv" if name == "-" else Path(name).suffix.lower()
    _check_target(name, suffix, like)
    with _stdout_path() if name == "-" else atomic_path(name) as temporary, ExitStack() as stack:

        def open_sink(columns: list[str]) -> Sink:
            sink: AbstractContextManager[Sink]
            if suffix == ".xlsx":
                from shortlist.jobs.tables.xlsx import xlsx_sink

                sink = xlsx_sink(temporary, columns)
            elif suffix == ".parquet":
                from shortlist.jobs.tables.parquet import parquet_sink

                sink = parquet_sink(temporary, columns, like.arrow_schema if like else None)
            elif suffix in JSON_LINES:
                sink = _jsonl_sink(temporary, columns)
            else:
                # Excel takes a file for UTF-8 only if it has a byte-order mark. A program that
                # made an input with none may trip over one.
                for_program = name == "-" or (like and (like.unmarked_utf8 or like.arrow_schema))
                encoding = "utf-8" if for_program else "utf-8-sig"
                sink = _delimited_sink(temporary, columns, DELIMITERS[suffix], encoding)
            return stack.enter_context(sink)

        writer = TableWriter(open_sink)
        yield writer
        if not writer.columns:
            writer.write(pd.DataFrame(columns=like.columns if like else []))
        stack.close()
        before_replacing()


def _check_target(name: str, suffix: str, like: Table | None) -> None:
    if suffix not in (*DELIMITERS, *JSON_LINES, ".xlsx", ".parquet"):
        raise ShortlistError(
            f"Cannot tell which format to write from the name {name!r}. "
            "End it in .csv, .tsv, .xlsx, .jsonl or .parquet, or give - for standard output."
        )
    if like and like.path and os.path.exists(name) and like.path.samefile(name):
        raise ShortlistError(f"The output {name} would replace the input. Choose another name.")
    if like and suffix == ".xlsx":
        from shortlist.jobs.tables.xlsx import check_sheet_rows

        check_sheet_rows(like.n_rows)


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


def _plain_rows(frame: pd.DataFrame) -> Iterator[Sequence[Any]]:
    return zip(*(map(plain, values.tolist()) for _, values in frame.items()), strict=True)


@contextmanager
def _delimited_sink(
    path: Path, columns: list[str], delimiter: str, encoding: str
) -> Iterator[Sink]:
    with open(path, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(guard, columns))
        yield lambda frame: writer.writerows(
            [guard(as_text(value)) for value in row] for row in _plain_rows(frame)
        )


@contextmanager
def _jsonl_sink(path: Path, columns: list[str]) -> Iterator[Sink]:
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        yield lambda frame: file.writelines(
            as_json(dict(zip(columns, row, strict=True))) + "\n" for row in _plain_rows(frame)
        )
