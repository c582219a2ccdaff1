"""Find the texts and labels that a command needs in a table."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from shortlist.data.limits import MAX_TRAINING_ROWS
from shortlist.data.texts import as_texts
from shortlist.errors import ShortlistError
from shortlist.jobs.tables import Table, open_table
from shortlist.jobs.tables.header import fold

if TYPE_CHECKING:
    from shortlist.model.model import Model

logger = logging.getLogger("shortlist")


def open_texts(
    source: str, given: Sequence[str] | None, usual: Sequence[str] = (), others: Sequence[str] = ()
) -> tuple[Table, list[str]]:
    """A table, and its text columns in its own spelling.

    They are those `given`, or else the `usual` ones (a model's), or else the only column besides
    the `others` that the caller needs.
    """
    table = open_table(source, [*(given or usual or ["text"]), *others])
    if given:
        return table, distinct([table.column(name) for name in given], "--text")
    present, taken = set(map(fold, table.columns)), set(map(fold, others))
    if usual and present >= set(map(fold, usual)):
        return table, [table.column(name) for name in usual]
    free = [name for name in table.columns if fold(name) not in taken]
    if len(free) == 1:
        if fold(free[0]) not in map(fold, usual or ["text"]):  # A missing header shows here.
            logger.warning("%s: the texts are those below the header %r.", table.name, free[0][:80])
        return table, free
    try:
        return table, [table.column(name) for name in usual or ["text"]]
    except ShortlistError as error:
        raise ShortlistError(f"{error} Name the text column with --text.") from None


def read_training(
    source: str, text: Sequence[str] | None, label: Sequence[str], others: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Texts, labels and `others` columns to fit on.

    They are named as the user typed them, so a header's case or padding never reaches the model.
    """
    table, columns = open_texts(source, text, others=[*label, *others])
    labels = distinct([table.column(name) for name in label], "--label")
    if both := [name for name in columns if name in labels]:
        raise ShortlistError(f"The column {both[0]!r} is named as both --text and --label.")
    further = [table.column(name) for name in others]
    if not 0 < table.n_rows <= MAX_TRAINING_ROWS:
        raise ShortlistError(
            f"{table.name} has {table.n_rows:,} rows below its header. Give labelled rows, at "
            f"most {MAX_TRAINING_ROWS:,}."
        )
    frame = table.read()
    return (
        frame[columns].set_axis(list(text or columns), axis="columns"),
        frame[labels].set_axis(list(label), axis="columns"),
        frame[further],
    )


def read_labelled(
    source: str,
    model: "Model",
    text: Sequence[str] | None = None,
    label: Sequence[str] | None = None,
    others: Sequence[str] = (),
) -> tuple[pd.Series, pd.DataFrame, pd.DataFrame]:
    """Texts, labels and `others` columns for a fitted model, as its methods take them.

    Without `label`, the label columns are those named like the model's tasks (at least one), or,
    for a model fitted on 0/1 columns, like its labels.
    """
    task = model.tasks[0]
    indicators = getattr(task, "from_indicator", False)
    if indicators:
        usual = [str(value) for value in task.classes.values]
    else:
        usual = model.report.get("label_columns") or [task.name for task in model.tasks]
    table, columns = open_texts(source, text, model.text_columns, [*(label or usual), *others])
    if label:
        found = distinct([table.column(name) for name in label], "--label")
        spelling = {fold(name): name for name in usual}
        names = [spelling.get(fold(name), name) for name in found]
    else:
        present = set(map(fold, table.columns))
        names = [name for name in usual if fold(name) in present]
        if indicators and names:  # Only the "none of these" label needs no column.
            names = [n for i, n in enumerate(usual) if n in names or i != getattr(task, "none", -1)]
        try:
            found = [table.column(name) for name in names or usual]
        except ShortlistError as error:
            raise ShortlistError(f"{error} Name the label column with --label.") from None
    frame = table.read()
    return (
        joined_texts(frame, columns),
        frame[found].set_axis(names, axis="columns"),
        frame[[table.column(name) for name in others]],
    )


def joined_texts(frame: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    return pd.Series(as_texts(frame[list(columns)]), index=frame.index, dtype=object)


def distinct(columns: list[str], option: str) -> list[str]:
    for name in columns:
        if columns.count(name) > 1:
            raise ShortlistError(f"{option} names the column {name!r} twice. Name each once.")
    return columns


def refuse_replacing(output: str | Path, inputs: Iterable[str | os.PathLike[str] | None]) -> None:
    """Raise if writing `output` would destroy one of the files that a command reads."""
    for source in filter(None, inputs):
        path = os.fspath(source)
        if not os.path.exists(path):
            path = path.rpartition("#")[0]  # A workbook's sheet.
        if os.path.exists(output) and os.path.exists(path) and os.path.samefile(output, path):
            raise ShortlistError(
                f"The output {output} would replace the input {path}. Choose another name."
            )
