"""The `L_checked` cells that a person fills in an output."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache

import pandas as pd

from shortlist.data.texts import as_text
from shortlist.errors import ShortlistError
from shortlist.jobs.inputs import joined_texts, open_texts
from shortlist.jobs.tables import open_table
from shortlist.jobs.tables.header import fold, is_blank

CHECKED = "checked"


def read_corrections(
    source: str, text: Sequence[str], tasks: Sequence[str]
) -> tuple[list[str], pd.DataFrame]:
    """The texts with a filled cell, and a column of those cells for each task."""
    wanted = [f"{task}_{CHECKED}" for task in tasks]
    table, columns = open_texts(source, None, text, wanted)
    present = set(map(fold, table.columns))
    names = [name for name in wanted if fold(name) in present] or wanted
    checked = {table.column(name): tasks[wanted.index(name)] for name in names}
    filled = pd.concat(
        chunk[(chunk[list(checked)].map(as_text) != "").any(axis=1)]
        for chunk in table.chunks(10_000)
    )
    labels = filled[list(checked)].rename(columns=checked).reindex(columns=list(tasks))
    return joined_texts(filled, columns).tolist(), labels


def corrections_guard(output: str, tasks: Sequence[str]) -> Callable[[], None]:
    """A check that raises if `output` holds corrections. It reads only a file that has changed."""

    @lru_cache(maxsize=1)
    def check_version(*version: int) -> None:
        try:
            column = _corrected_column(output, tasks)
        except ShortlistError as error:
            raise ShortlistError(
                f"{output} exists and may hold corrections, but cannot be read. Remove it, or "
                f"choose another output. ({error})"
            ) from None
        if column:
            raise ShortlistError(
                f"{output} holds corrections in {column!r}, so it is not replaced. Choose another "
                "output. `shortlist fit --corrections` learns from them."
            )

    def check() -> None:
        if output != "-" and os.path.isfile(output) and (stat := os.stat(output)).st_size:
            check_version(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    return check


def _corrected_column(output: str, tasks: Sequence[str]) -> str | None:
    own = [fold(f"{task}_{CHECKED}") for task in tasks]
    table = open_table(output, own)
    names = list(map(fold, table.columns))
    # Another model's too, but not a column of the user's that merely ends alike.
    places = [
        place
        for place, name in enumerate(names)
        if name in own
        or (name.endswith(f"_{CHECKED}") and name.removesuffix(CHECKED) + "pred" in names)
    ]
    filled = (p for row in (table.rows() if places else ()) for p in places if not is_blank(row[p]))
    return next((table.columns[place] for place in filled), None)
