"""Users' labels to class numbers and back."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from shortlist.data.label_cells import find_form, only_label, split_cells
from shortlist.data.limits import MAX_CLASSES
from shortlist.data.texts import as_text, is_missing
from shortlist.errors import ShortlistError

Label = str | int | float | bool
UNLABELLED = -1
UNSEEN = -2
MULTI_LABEL_TASK = "labels"

_YES = {"1", "1.0", "true", "yes", "y", "x"}
_NO = {"0", "0.0", "false", "no", "n"}


def as_label(value: Any) -> Label | None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple | set | np.ndarray | Mapping):
        raise ShortlistError(f"The label {str(value)[:80]} is not a name or a number. Give one.")
    if is_missing(value):
        return None
    if isinstance(value, float) and value.is_integer():
        return int(value)  # pandas turns whole numbers into floats beside a missing one
    return value if isinstance(value, int | float) else as_text(value) or None


def label_key(label: Label) -> str:
    """Labels with one key are one class."""
    return unicodedata.normalize("NFC", str(label)).strip().lower()


def flat_labels(column: Sequence[Any], multi_label: bool) -> list[Label]:
    labels = chain.from_iterable(filter(None, column)) if multi_label else column
    return [label for label in labels if label is not None]


def label_columns(
    y: Any, multi_label: bool, form: str | None = None, known: "Classes | None" = None
) -> dict[str, list[Any]]:
    """Each task's labels: a label or None a row, or for multi-label a list of labels or None.

    `form` is how a column of several labels was read in training, and `known` are its classes.
    """
    if y is None:
        raise ShortlistError("This requires y to be passed, but the target y is None.")
    y = _as_container(y)
    if multi_label:
        return {MULTI_LABEL_TASK: _label_lists(y, form, known)}
    if isinstance(y, np.ndarray) and y.ndim == 2:
        y = pd.DataFrame(y)
    if not isinstance(y, pd.DataFrame):
        name = getattr(y, "name", None)
        return {"label" if name is None else str(name): _single_labels(y)}
    if y.columns.has_duplicates:
        raise ShortlistError(f"A label column is named twice in {list(y.columns)}. Name each once.")
    return {str(name): _single_labels(y[name].tolist()) for name in y.columns}


def _single_labels(cells: Iterable[Any]) -> list[Label | None]:
    return [as_label(only_label(cell)) for cell in cells]


def _as_container(y: Any) -> Any:
    if hasattr(y, "toarray"):
        return y.toarray()
    if isinstance(y, Mapping):
        return pd.DataFrame(y)
    if isinstance(y, str) or not (isinstance(y, Iterable) or hasattr(y, "__array__")):
        raise ShortlistError(f"Expected a label for each text, and got {y!r}.")
    return y if isinstance(y, Iterable) else np.asarray(y)


def _is_zero_one_rows(y: Any) -> bool:
    """Rows such as [0, 1, 0] mark labels, and do not name the labels 0 and 1."""
    return (
        isinstance(y, list | tuple)
        and all(isinstance(row, list | tuple | np.ndarray) and set(row) <= {0, 1} for row in y)
        and len({len(row) for row in y}) == 1
        and len(y[0]) > 1
    )


def indicator_names(y: Any) -> list[Label] | None:
    """The labels of a table with one 0/1 column a label; None for lists or joined names."""
    y = np.array(y) if _is_zero_one_rows(y) else _as_container(y)
    if isinstance(y, pd.DataFrame):
        joined = y.shape[1] == 1 and not all(
            _flag_key(v) in _YES | _NO | {""} for v in y.iloc[:, 0]
        )
        return None if joined else [as_label(name) or name for name in y.columns.tolist()]
    if isinstance(y, np.ndarray) and y.ndim == 2 and y.dtype.kind in "biuf":
        return list(range(y.shape[1]))
    return None


def _flag_key(value: Any) -> str:
    return as_text(value).lower()


def label_form(y: Any) -> str | None:
    """How one column holds several labels in a cell; None for a table of 0/1 columns."""
    return find_form(_cells(_as_container(y))) if indicator_names(y) is None else None


def _cells(y: Any) -> list[Any]:
    return list(y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y)


def _label_lists(y: Any, form: str | None, known: "Classes | None") -> list[list[Label] | None]:
    is_table = getattr(y, "ndim", 1) == 2 and y.shape[1] > 1
    names = None if form and not is_table else indicator_names(y)
    if names is None:
        is_known = (lambda text: known.number(text) >= 0) if known else None
        return [
            None if cell is None else [label for label in map(as_label, cell) if label is not None]
            for cell in split_cells(_cells(y), form, is_known)
        ]
    rows = [[_flag_key(cell) for cell in row] for row in np.asarray(y, dtype=object).tolist()]
    for row in rows:
        for name, flag in zip(names, row, strict=True):
            if flag and flag not in _YES and flag not in _NO:
                raise ShortlistError(
                    f"The label column {name!r} holds {flag!r}. Each of several multi-label "
                    "columns must hold 0 or 1; or give one column of names joined by '|'."
                )
    # In a sheet that marks only what applies, a blank row has no label; beside zeros it is unknown.
    writes_zeros = any(flag in _NO for row in rows for flag in row)
    return [
        [name for name, flag in zip(names, row, strict=True) if flag in _YES]
        if any(row) or not writes_zeros
        else None
        for row in rows
    ]


@dataclass(frozen=True)
class Classes:
    """A task's labels, in the order of the probability columns."""

    values: list[Label]

    @classmethod
    def of(cls, labels: Iterable[Label | None], task: str) -> tuple[Self, list[list[Label]]]:
        """The sorted classes, each in its commonest spelling, and the merged spellings."""
        spellings: dict[str, list[Label]] = defaultdict(list)
        counts = Counter(labels)
        for label, _ in counts.most_common():
            if label is not None:
                spellings[label_key(label)].append(label)
        fractions = sum(isinstance(s[0], float) for s in spellings.values())
        if 2 * fractions > counts.total():
            raise ShortlistError(
                f"The labels of {task!r} are continuous numbers, such as {next(iter(spellings))}. "
                "Group them into classes."
            )
        if len(spellings) > MAX_CLASSES:
            raise ShortlistError(
                f"{task!r} has {len(spellings):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Check that it is the label column, or merge classes."
            )
        values = sorted((s[0] for s in spellings.values()), key=lambda v: (isinstance(v, str), v))
        return cls(values), [s for s in spellings.values() if len(s) > 1]

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {label_key(value): number for number, value in enumerate(self.values)}

    def number(self, label: Label | None) -> int:
        return UNLABELLED if label is None else self._numbers.get(label_key(label), UNSEEN)

    def unpadded(self, labels: Iterable[Label]) -> dict[Label, Label]:
        """The classes meant by codes that lost or gained their zeros, as 110 and 0110 do."""
        codes = [value for value in self.values if re.fullmatch("[0-9]{1,30}", str(value))]
        by_number = defaultdict(list)
        for code in codes:
            by_number[str(code).lstrip("0")].append(code)
        # Among texts of several lengths, as in a tree of codes, 011 and 11 may well differ.
        one_width = len({len(str(code)) for code in codes}) == 1
        return {
            label: same[0]
            for label in labels
            if self.number(label) == UNSEEN
            and len(same := by_number.get(str(label).lstrip("0"), [])) == 1
            and (one_width or not (isinstance(label, str) and isinstance(same[0], str)))
        }

    def encode(self, labels: Sequence[Label | None]) -> np.ndarray:
        return np.array([self.number(label) for label in labels], dtype=np.int64)

    def indicator(self, rows: Sequence[Sequence[Label] | None], none: int | None) -> np.ndarray:
        """(rows, classes + 1) bool, for lists of labels. The last column marks an unknown one."""
        y = np.zeros((len(rows), len(self) + 1), dtype=bool)
        for row, labels in enumerate(rows):
            y[row, [max(self.number(label), -1) for label in labels or ()]] = True
        if none is not None:
            y[:, none] |= ~y.any(axis=1)
        return y

    def array(self) -> np.ndarray:
        numeric = not any(isinstance(value, str) for value in self.values)
        return np.array(self.values, dtype=None if numeric else object)
