"""The `L_checked` cells that a person fills in an output."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import lru_cache

import pandas as pd

from shortlist.data.corrections import spelt_as_known
from shortlist.data.dataset import Dataset
from shortlist.data.texts import as_text, as_texts
from shortlist.errors import ShortlistError
from shortlist.jobs.inputs import open_texts, present
from shortlist.jobs.tables import open_table
from shortlist.jobs.tables.header import fold, is_blank
from shortlist.pipeline.result import CHECKED

logger = logging.getLogger("shortlist")


def read_corrections(sources: Sequence[str], known: Dataset) -> Dataset:
    """The rows with a filled cell, spelt as in `known`. A new class has to be announced."""
    tasks = {f"{task}_{CHECKED}": task for task in known.labels}
    texts, labels = [], []
    for source in sources:
        table, columns = open_texts(source, None, known.text_columns, list(tasks))
        names = present(table, tasks) or tasks
        checked = {table.column(name): tasks[name] for name in names}
        filled = pd.concat(
            chunk[(chunk[list(checked)].map(as_text) != "").any(axis=1)]
            for chunk in table.chunks(10_000)
        )
        if filled.empty:
            logger.warning("Warning: %s has no filled cell in %s.", source, " or ".join(tasks))
        texts += as_texts(filled[columns])
        labels.append(filled[list(checked)].rename(columns=checked))
    # As a table, one multi-label column could be taken for a 0/1 column.
    cells = pd.concat(labels).reindex(columns=list(known.labels)).squeeze(axis="columns")
    return spelt_as_known(known.like(texts, cells), known, typed=True)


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
