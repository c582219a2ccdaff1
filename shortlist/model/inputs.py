"""The arguments of `fit` and `calibrate`, checked and lined up."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from shortlist.conformal.multilabel import GUARANTEES
from shortlist.conformal.single import METHODS
from shortlist.data.labels import label_columns
from shortlist.data.limits import MAX_TRAINING_ROWS
from shortlist.data.texts import as_texts
from shortlist.errors import ShortlistError, require_choice
from shortlist.model.calibrating import Promise, without_trained_on
from shortlist.model.coverage import coverage_requests
from shortlist.model.model import Model, Rows
from shortlist.options import share as require_share

_FEW_CLASSES = 20


def labelled_rows(
    X: Any, y: Any, multi_label: bool, tasks: Sequence[str] = (), text_columns: Sequence[str] = ()
) -> Rows:
    """With `tasks`, the labels come under those names; a task with no column is unlabelled."""
    texts, labels = as_texts(X, text_columns), label_columns(y, multi_label)
    if len(texts) > MAX_TRAINING_ROWS:
        raise ShortlistError(
            f"There are {len(texts):,} labelled rows, and the limit is {MAX_TRAINING_ROWS:,}. "
            "Use a random sample."
        )
    if not labels:
        raise ShortlistError("The table of labels has no column. Give at least one.")
    for column in labels.values():
        if len(column) != len(texts):
            raise ShortlistError(
                f"There are {len(texts)} texts and {len(column)} labels. Give one label a text."
            )
    if len(tasks) == len(labels) == 1:
        return Rows(texts, dict(zip(tasks, labels.values(), strict=True)))
    if tasks and not set(tasks) & set(labels):
        raise ShortlistError(f"The labels {list(labels)} name none of the tasks {list(tasks)}.")
    return Rows(texts, {task: labels.get(task, [None] * len(texts)) for task in tasks or labels})


def rows_for(model: Model, X: Any, y: Any) -> Rows:
    """Labelled rows under a fitted model's own task and text column names."""
    names = [task.name for task in model.tasks]
    return labelled_rows(X, y, model.tasks[0].multi_label, names, model.text_columns)


def refuse_mixed_up(X: Any, rows: Rows, multi_label: bool) -> None:
    """Labels among the texts, or the two the wrong way round, would give a useless model."""
    columns = X.items() if isinstance(X, pd.DataFrame) and X.shape[1] > 1 else ()
    for name, column in columns:
        if (
            str(name) in rows.labels
            and label_columns(column, False)[str(name)] == rows.labels[str(name)]
        ):
            raise ShortlistError(
                f"The label column {name!r} is also among the text columns, so the model would "
                "read its answers there. Pass only the columns that new rows will have."
            )
    texts = len(set(rows.texts) - {""})
    for name, labels in () if multi_label else rows.labels.items():
        classes = len({label for text, label in zip(rows.texts, labels, strict=True) if text})
        if classes > max(_FEW_CLASSES, 2 * texts):
            raise ShortlistError(
                f"{name!r} has {classes:,} different labels, for only {texts:,} different texts. "
                "Check that the texts and the labels are not the wrong way round."
            )


def calibration_rows(model: Model, X: Any, y: Any, window: Any) -> tuple[Rows, list[str]]:
    """The rows for `calibrate`, and warnings about any left out."""
    rows, warnings = model.calibration_rows, list[str]()
    if X is not None or y is not None:
        given = rows_for(model, X, y)
        given, warnings = without_trained_on(model.texts, given.take(given.usable()))
        rows = given if window is None else rows + given
    elif not len(rows):
        raise ShortlistError(
            "This model holds no calibration rows. Give labelled rows that it was not fitted on."
        )
    if window is not None:
        if not isinstance(window, Integral) or window < 1:
            raise ShortlistError(f"window must be a whole number above 0, not {window!r}.")
        rows = rows.take(range(len(rows))[-window:])
    for task in model.tasks:
        if all(label is None for label in rows.labels[task.name]):
            raise ShortlistError(f"No row has both a text and a label for {task.name!r}.")
    return rows, warnings


def further_rows(option: str, pair: Any, like: Rows, multi_label: bool, columns: list[str]) -> Rows:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ShortlistError(f"{option} must be a pair: (texts, labels).")
    return labelled_rows(pair[0], pair[1], multi_label, list(like.labels), columns)


def text_column_names(X: Any) -> list[str]:
    if isinstance(X, pd.DataFrame):
        return [str(name) for name in X.columns]
    return [str(X.name)] if isinstance(X, pd.Series) and X.name is not None else []


def row_dates(dates: Any, rows: Rows) -> np.ndarray:
    """A date for each usable row."""
    from shortlist.data.dates import parse_dates

    values, usable = list(dates), rows.usable()
    if len(values) != len(rows):
        raise ShortlistError(f"There are {len(rows)} texts and {len(values)} dates.")
    parsed = np.zeros(len(rows), dtype="datetime64[s]")
    parsed[usable] = parse_dates([values[row] for row in usable])
    return parsed


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**31:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    raise ShortlistError(f"The seed must be a whole number from 0 to 2**31, not {random_state!r}.")


def promise_of(
    tasks: Sequence[str],
    coverage: Any,
    conformal: str,
    guarantee: str,
    delta: float | None,
    multi_label: bool,
) -> Promise:
    require_choice("conformal method", conformal, METHODS)
    require_choice("guarantee", guarantee, GUARANTEES)
    if multi_label and conformal != "lac":
        raise ShortlistError(
            f"The conformal method {conformal!r} is for single-label tasks. For multi-label, "
            "choose the guarantee: label or joint."
        )
    if not multi_label and guarantee != "label":
        raise ShortlistError("The joint guarantee needs multi_label=True (--multi-label).")
    if delta is not None:
        delta = require_share("delta", delta, "0.05")
        if conformal == "cross":
            raise ShortlistError("Cross-conformal sets have no bound at a delta. Leave delta out.")
    return Promise(
        coverage_requests(coverage, tasks), guarantee if multi_label else conformal, delta
    )
