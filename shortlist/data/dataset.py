"""Labelled rows, each with its id and its origin."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pandas as pd

from shortlist.data.duplicates import exact_groups, near_groups
from shortlist.data.label_cells import JOINER
from shortlist.data.labels import (
    MULTI_LABEL_TASK,
    Classes,
    Label,
    flat_labels,
    indicator_names,
    label_columns,
    label_form,
    label_key,
)
from shortlist.data.limits import MAX_TRAINING_ROWS
from shortlist.data.texts import as_texts
from shortlist.errors import ShortlistError

_FEW_CLASSES = 20


class Origin(IntEnum):
    """Where a row's label came from. Model files store these numbers."""

    DRAWN = -1  # a review's blind random row, among corrections; `fit` makes it a SAMPLE
    SAMPLE = 0  # a person's label on a row drawn at random: the only kind that tunes or calibrates
    CORRECTION = 1  # a person's label on a row that was chosen, such as for being doubtful
    LLM = 2  # an LLM's answer: it trains, and is a shot only where a class has no person's row
    GUESS = 3  # the scorer's own answer: it only trains


@dataclass(frozen=True)
class Dataset:
    texts: list[str]
    labels: dict[str, list[Any]]  # by task: a label, or a list of them; None if unlabelled
    ids: np.ndarray  # each row's number in the user's data, counted from 1
    origins: np.ndarray
    dates: np.ndarray | None = None
    multi_label: bool = False
    text_columns: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)  # in a file, if not named as the tasks
    indicator_columns: list[Label] | None = None  # the labels of a table with a 0/1 column each
    listed: dict[str, list[Label]] = field(default_factory=dict)  # by task: a closed list's labels
    label_form: str | None = None  # how one column held several labels: see `find_form`

    @classmethod
    def of(cls, X: Any, y: Any, multi_label: bool = False, dates: Any = None) -> Self:
        """Users' texts and labels, checked and lined up."""
        y = list(y) if isinstance(y, Iterator) else y
        form = label_form(y) if multi_label and y is not None else None
        texts, labels = _lined_up(as_texts(X), label_columns(y, multi_label, form))
        self = cls(
            texts,
            labels,
            *_numbered(len(texts)),
            multi_label=multi_label,
            text_columns=_column_names(X),
            indicator_columns=indicator_names(y) if multi_label else None,
            label_form=form,
        )
        self._refuse_mixed_up(X)
        return self._dated(dates)

    @classmethod
    def empty(cls, tasks: Sequence[str], multi_label: bool = False) -> Self:
        """No rows, for a model that starts from its class lists."""
        tasks = [MULTI_LABEL_TASK] if multi_label else tasks
        return cls([], {task: [] for task in tasks}, *_numbered(0), multi_label=multi_label)

    def like(
        self, X: Any, y: Any, dates: Any = None, classes: Mapping[str, Classes] | None = None
    ) -> Self:
        """Other rows, read as these were, whose `classes` are by default their own labels.

        They get these rows' task names. A task with no column is unlabelled.
        """
        classes = classes or {
            task: Classes(self.listed.get(task) or list(set(flat_labels(column, self.multi_label))))
            for task, column in self.labels.items()
        }
        form = self.label_form or (JOINER if self.indicator_columns is None else None)
        texts, labels = _lined_up(
            as_texts(X, self.text_columns),
            label_columns(y, self.multi_label, form, next(iter(classes.values()))),
        )
        tasks = list(self.labels)
        if len(tasks) == len(labels) == 1:
            labels = dict(zip(tasks, labels.values(), strict=True))
        elif not set(tasks) & set(labels):
            raise ShortlistError(f"The labels {list(labels)} name none of the tasks {tasks}.")
        labels = {task: labels.get(task, [None] * len(texts)) for task in tasks}
        for task, column in labels.items():
            if meant := classes[task].unpadded(set(flat_labels(column, self.multi_label))):
                labels[task] = [
                    [meant.get(v, v) for v in cell]
                    if isinstance(cell, list)
                    else meant.get(cell, cell)
                    for cell in column
                ]
        ids, origins = _numbered(len(texts))
        return replace(self, texts=texts, labels=labels, ids=ids, origins=origins)._dated(dates)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def by_person(self) -> np.ndarray:
        return self.origins < Origin.LLM

    def with_origin(self, origin: Origin) -> Self:
        return replace(self, origins=np.full(len(self), origin, dtype=np.int8))

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        rows = np.asarray(rows, dtype=np.intp)
        listed = rows.tolist()
        return replace(
            self,
            texts=[self.texts[row] for row in listed],
            labels={task: [column[row] for row in listed] for task, column in self.labels.items()},
            ids=self.ids[rows],
            origins=self.origins[rows],
            dates=None if self.dates is None else self.dates[rows],
        )

    def __add__(self, other: Self) -> Self:
        """The dates are kept only if both have them."""
        dates = [rows.dates for rows in (self, other) if rows.dates is not None]
        return replace(
            self,
            texts=self.texts + other.texts,
            labels={task: column + other.labels[task] for task, column in self.labels.items()},
            ids=np.concatenate([self.ids, other.ids]),
            origins=np.concatenate([self.origins, other.origins]),
            dates=np.concatenate(dates) if len(dates) == 2 else None,
        )

    def usable(self) -> np.ndarray:
        """The rows with a text and at least one label."""
        return np.flatnonzero(
            [
                bool(text) and any(label is not None for label in labels)
                for text, *labels in zip(self.texts, *self.labels.values(), strict=True)
            ]
        )

    def oldest_first(self) -> Self:
        return self if self.dates is None else self.take(np.argsort(self.dates, kind="stable"))

    def groups(self, repeats: str = "near") -> np.ndarray:
        """A number for each row, shared by its repeats."""
        if repeats == "exact":
            return exact_groups(self.texts)
        return near_groups(self.texts, self.label_codes())

    def label_codes(self) -> np.ndarray:
        """(rows, tasks): the same number for the same labels, and -1 where there is none."""

        def key(cell: Any) -> Any:
            if cell is None:
                return None
            return frozenset(map(label_key, cell)) if self.multi_label else label_key(cell)

        columns = (pd.Series(map(key, column), dtype=object) for column in self.labels.values())
        return np.column_stack([column.factorize()[0] for column in columns])

    def _dated(self, dates: Any) -> Self:
        if dates is None:
            return replace(self, dates=None)
        from shortlist.data.dates import parse_dates

        values, usable = list(dates), self.usable()
        if len(values) != len(self):
            raise ShortlistError(f"There are {len(self)} texts and {len(values)} dates.")
        parsed = np.zeros(len(self), dtype="datetime64[s]")
        parsed[usable] = parse_dates([values[row] for row in usable], usable)
        return replace(self, dates=parsed)

    def _refuse_mixed_up(self, X: Any) -> None:
        """Labels among the texts, or the two the wrong way round, would give a useless model."""
        for name, column in X.items() if isinstance(X, pd.DataFrame) and X.shape[1] > 1 else ():
            labels = self.labels.get(str(name))
            if labels and label_columns(column, False)[str(name)] == labels:
                raise ShortlistError(
                    f"The label column {name!r} is also among the text columns, so the model would "
                    "read its answers there. Pass only the columns that new rows will have."
                )
        for column in self.labels.values() if self.multi_label and len(self) > 1 else ():
            if column[0] and all(cell and set(cell) == set(column[0]) for cell in column):
                raise ShortlistError(
                    f"Every row has the same labels, {column[0][:10]}. Check that this is the "
                    f"label column, and that a cell holds only its own row's, joined by {JOINER!r}."
                )
        texts = len(set(self.texts) - {""})
        for name, labels in () if self.multi_label else self.labels.items():
            classes = len({label for text, label in zip(self.texts, labels, strict=True) if text})
            if classes > max(_FEW_CLASSES, 2 * texts):
                raise ShortlistError(
                    f"{name!r} has {classes:,} different labels, for only {texts:,} different "
                    "texts. Check that the texts and the labels are not the wrong way round."
                )


def _lined_up(
    texts: list[str], labels: dict[str, list[Any]]
) -> tuple[list[str], dict[str, list[Any]]]:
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
    return texts, labels


def _numbered(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(1, count + 1), np.full(count, Origin.SAMPLE, dtype=np.int8)


def _column_names(X: Any) -> list[str]:
    if isinstance(X, pd.DataFrame):
        return [str(name) for name in X.columns]
    return [str(X.name)] if isinstance(X, pd.Series) and X.name is not None else []
