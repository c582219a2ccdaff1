"""Find the texts, labels and descriptions that a command needs in its files."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from shortlist.data.limits import MAX_TRAINING_ROWS
from shortlist.data.texts import as_text, as_texts
from shortlist.errors import ShortlistError, option_name
from shortlist.jobs.tables import Table, open_table
from shortlist.jobs.tables.header import fold
from shortlist.jobs.tables.text import TextFile
from shortlist.model.model import Model

logger = logging.getLogger("shortlist.tables")


def open_texts(
    source: str, given: Sequence[str] | None, usual: Sequence[str] = (), others: Sequence[str] = ()
) -> tuple[Table, list[str]]:
    """A table, and its text columns in its own spelling.

    They are those `given`, or else the `usual` ones (a model's), or else the only column besides
    the `others` that the caller needs.
    """
    table = open_table(source, [*(given or usual or ["text"]), *others])
    if given:
        if sorted(map(fold, given)) == sorted(map(fold, usual)):
            given = usual  # The model tells its columns by their order.
        return table, _named(table, given, "--text")
    if usual and present(table, usual) == list(usual):
        return table, _columns(table, usual)
    taken = set(map(fold, others))
    free = [name for name in table.columns if fold(name) not in taken]
    if len(free) == 1:
        if fold(free[0]) not in map(fold, [*(usual or ["text"]), "1"]):  # It may be no header.
            logger.warning(
                "%s: the texts are those below the header %r. If that is a text too, give %s.",
                *(table.name, free[0][:80], option_name("no_header", True)),
            )
        return table, free
    return table, _columns(table, usual or ["text"], " Name the text column with --text.")


def read_training(
    source: str, text: Sequence[str] | None, label: Sequence[str], others: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Texts, labels and `others` columns to fit on."""
    table, columns = open_texts(source, text, others=[*label, *others])
    return training_columns(table, columns, text, label, others)


def training_columns(
    table: Table,
    columns: list[str],
    text: Sequence[str] | None,
    label: Sequence[str],
    others: Sequence[str] = (),
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """They are named as the user typed them: a header's case or padding never reaches a model."""
    labels = _named(table, label, "--label")
    if both := [name for name in columns if name in labels]:
        raise ShortlistError(f"The column {both[0]!r} is named as both --text and --label.")
    further = _columns(table, others)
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
    model: Model,
    text: Sequence[str] | None = None,
    label: Sequence[str] | None = None,
    others: Sequence[str] = (),
) -> tuple[pd.Series, pd.DataFrame, pd.DataFrame]:
    """Texts, labels and `others` columns for a fitted model, as its methods take them.

    Without `label`, the label columns are those named like the model's tasks (at least one), or,
    for a model fitted on 0/1 columns, like its labels.
    """
    task, indicators = model.tasks[0], model.calibration_rows.indicator_columns is not None
    usual = model.label_columns or [task.name for task in model.tasks]
    usual = [str(value) for value in task.classes.values] if indicators else usual
    table, columns = open_texts(source, text, model.text_columns, [*(label or usual), *others])
    if label:
        found = _named(table, label, "--label")
        spelling = {fold(name): name for name in usual}
        names = [spelling.get(fold(name), name) for name in found]
    else:
        names = present(table, usual)
        if indicators and names:  # Only the "none of these" label needs no column.
            names = [n for i, n in enumerate(usual) if n in names or i != getattr(task, "none", -1)]
        found = _columns(table, names or usual, " Name the label column with --label.")
    frame = table.read()
    return (
        pd.Series(as_texts(frame[columns]), index=frame.index, dtype=object),
        frame[found].set_axis(names, axis="columns"),
        frame[_columns(table, others)],
    )


def read_descriptions(source: str, tasks: Sequence[str]) -> dict[Any, Any]:
    """For each task, a description by label."""
    spelling = {fold(task): task for task in tasks}
    described: dict[str, dict[Any, Any]] = {task: {} for task in tasks}
    entries = _described_in_json(source) or _described_in_table(source)
    # Those for one task come last, and so win over those for all.
    for task, label, description in sorted(entries, key=lambda entry: bool(entry[0])):
        for name in tasks:
            if as_text(description) and (not task or spelling.get(fold(task)) == name):
                described[name][label] = description
    if not any(described.values()):
        raise ShortlistError(f"{source} describes no label of {', '.join(map(repr, tasks))}.")
    return described


def _described_in_json(source: str) -> list[tuple[str, Any, Any]]:
    path, content = Path(source), None
    if path.suffix.lower() == ".json" and path.is_file():
        text = "".join(TextFile(path, source).lines())
        with suppress(ValueError):  # It may be JSON Lines.
            content = json.loads(text)
    entries = []
    for key, value in content.items() if isinstance(content, dict) else ():
        task, described = (key, value) if isinstance(value, dict) else ("", {key: value})
        entries += [(task, label, description) for label, description in described.items()]
    return entries


def _described_in_table(source: str) -> list[tuple[str, Any, Any]]:
    table = open_table(source, ["description", "label"])
    description = table.column("description")
    task = next((name for name in table.columns if fold(name) == "task"), None)
    others = [name for name in table.columns if name not in (description, task)]
    label = others[0] if len(others) == 1 else table.column("label")
    rows = table.read().to_dict("records")
    return [(as_text(row.get(task)), row[label], row[description]) for row in rows]


def present(table: Table, names: Iterable[str]) -> list[str]:
    own = set(map(fold, table.columns))
    return [name for name in names if fold(name) in own]


def _columns(table: Table, names: Iterable[str], advice: str = "") -> list[str]:
    try:
        return [table.column(name) for name in names]
    except ShortlistError as error:
        raise ShortlistError(f"{error}{advice}") from None


def _named(table: Table, names: Iterable[str], option: str) -> list[str]:
    columns = _columns(table, names)
    for name in columns:
        if columns.count(name) > 1:
            raise ShortlistError(f"{option} names the column {name!r} twice. Name each once.")
    return columns
