"""The `L_checked` cells that a person fills in an output."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shortlist.data.corrections import spelt_as_known, with_draws
from shortlist.data.dataset import Dataset
from shortlist.data.limits import MAX_TRAINING_ROWS
from shortlist.data.texts import as_text, as_texts
from shortlist.errors import ShortlistError
from shortlist.jobs.inputs import open_texts, present
from shortlist.jobs.tables import Table
from shortlist.pipeline.result import CHECKED, file_fields
from shortlist.teaching.audit import AUDIT_FIELDS, ROW

logger = logging.getLogger("shortlist")

DRAW = "random_draw"
CANDIDATES = "candidates"
CLASSIFY_FIELDS = (*file_fields(details=True, evidence=True), "top", "code", "answer")


def read_corrections(sources: Sequence[str], known: Dataset) -> Dataset:
    """The rows with a filled cell, spelt as in `known`. A new class has to be announced.

    The random rows of a review's output or sheet keep that role.
    """
    names, found = [f"{task}_{CHECKED}" for task in known.labels], known.take([])
    for source in sources:
        table, columns = open_texts(source, None, known.text_columns, [*names, *added_to(known)])
        checked = [table.column(name) for name in present(table, names) or names]
        filled = pd.concat(_filled(chunk, checked) for chunk in table.chunks(10_000))
        if filled.empty:
            logger.warning("Warning: %s has no filled cell in %s.", source, " or ".join(names))
        found += with_draws(*checked_rows(table, filled, columns, known), table.name)
    return spelt_as_known(replace(found, ids=np.arange(len(found)) + 1), known, typed=True)


def added_to(known: Dataset) -> list[str]:
    """The columns that a command may have added to a user's own."""
    fields = dict.fromkeys([*CLASSIFY_FIELDS, *AUDIT_FIELDS, CANDIDATES])
    return [*(f"{task}_{field}" for task in known.labels for field in fields), DRAW, ROW]


def checked_rows(
    table: Table, frame: pd.DataFrame, text_columns: list[str], known: Dataset
) -> tuple[Dataset, list[int | None]]:
    """Those of the table's rows in `frame` that are filled in, as typed, and their draws."""
    tasks = {f"{task}_{CHECKED}": task for task in known.labels}
    checked = {table.column(name): tasks[name] for name in present(table, tasks)}
    filled = _filled(frame, list(checked))
    cells = filled[list(checked)].rename(columns=checked).reindex(columns=list(known.labels))
    draws = filled[table.column(DRAW)] if present(table, [DRAW]) else [None] * len(filled)
    # As a table, one multi-label column could be taken for a 0/1 column.
    rows = known.like(as_texts(filled[text_columns]), cells.squeeze(axis="columns"))
    return rows, [_draw(table, cell) for cell in draws]


def _filled(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return frame[(frame[columns].map(as_text) != "").any(axis=1)]


def _draw(table: Table, cell: object) -> int | None:
    text = as_text(cell).removesuffix(".0")  # as pandas saves whole numbers beside blanks
    if text and not (text.isdecimal() and 0 < int(text[:20]) <= MAX_TRAINING_ROWS):
        raise ShortlistError(
            f"{table.name}: {DRAW} holds {text[:80]!r}, where a review numbers its random rows. "
            "Restore the number, or remove the column, so that every answer only trains."
        )
    return int(text) if text else None
