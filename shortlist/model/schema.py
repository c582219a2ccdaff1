"""Each task's classes, found in the labelled rows."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from shortlist.data.label_cells import JOINER
from shortlist.data.labels import MULTI_LABEL_TASK, Classes, Label, as_label, label_key
from shortlist.data.texts import as_text
from shortlist.errors import ShortlistError
from shortlist.model.coverage import for_each_task
from shortlist.model.model import Rows
from shortlist.model.multi import encode_label_lists
from shortlist.scorers.base import Target

_SAYS_NOTHING = {"label", MULTI_LABEL_TASK, "class", "target", "y"}
_VERDICTS = {"ok", "okay", "yes", "no", "correct", "incorrect", "right", "wrong", "✓", "✔", "?"}


@dataclass(frozen=True)
class Schema:
    name: str
    subject: str
    classes: Classes
    descriptions: list[str]
    multi_label: bool
    none: int | None

    def target(self, labels: Sequence[Any]) -> Target:
        if self.multi_label:
            y = encode_label_lists(self.classes, self.none, labels).y
        else:
            y = self.classes.encode(labels)
        return Target(tuple(map(str, self.classes.values)), tuple(self.descriptions), y)


def find_schemas(
    rows: Rows,
    corrections: Rows,
    *,
    subjects: Any,
    descriptions: Mapping[Any, Any] | None,
    multi_label: bool,
    columns: list[Label] | None,
    none_label: Any,
) -> tuple[list[Schema], list[str]]:
    """The tasks, and notes on their labels. `columns` names a multi-label table's 0/1 columns."""
    schemas, notes = [], []
    names, none_label = list(rows.labels), as_label(none_label)
    if none_label is not None and not multi_label:
        raise ShortlistError(f"The none label {none_label!r} needs multi_label (--multi-label).")
    for name, subject in zip(names, for_each_task("task", subjects, names, None), strict=True):
        known, corrected = (_flat(part.labels[name], multi_label) for part in (rows, corrections))
        spelling = {label_key(label): label for label in Classes.of(known, name)[0].values}
        corrected = [spelling.get(label_key(label), label) for label in corrected]
        classes, merged = Classes.of([*known, *corrected, *(columns or ()), none_label], name)
        if columns:  # a table's own order, so that predictions line up with it
            order = {label_key(column): place for place, column in enumerate(columns)}
            classes = Classes(
                sorted(classes.values, key=lambda v: order.get(label_key(v), len(order)))
            )
        if not len(classes):
            raise ShortlistError(
                f"No row has both a text and a label in {name!r}. Check the two columns' names."
            )
        if len(classes) < 2 and not multi_label:
            raise ShortlistError(
                f"{name!r} has {len(classes)} class {classes.values} in rows with a text. "
                "A classifier needs at least 2 classes: check that it is the label column."
            )
        notes += [
            f"{name}: {', '.join(map(repr, spellings))} are one class, spelt {spellings[0]!r}."
            for spellings in merged
        ]
        notes += _lookalikes(name, classes) + _new_labels(name, spelling, corrected)
        notes += [] if multi_label else _mixtures(name, classes)
        if subject is None:
            subject = "" if name.lower() in _SAYS_NOTHING or name.isdigit() else name
        none = None if none_label is None else classes.number(none_label)
        described = _descriptions(descriptions or {}, name, classes)
        schemas.append(
            Schema(name, " ".join(subject.split()), classes, described, multi_label, none)
        )
    if descriptions and not any(chain.from_iterable(schema.descriptions for schema in schemas)):
        raise ShortlistError(
            f"No description matches a class: they start with {next(iter(descriptions))!r}, and "
            f"the classes with {schemas[0].classes.values[0]!r}."
        )
    return schemas, notes


def _flat(column: Sequence[Any], multi_label: bool) -> list[Label]:
    labels = chain.from_iterable(filter(None, column)) if multi_label else column
    return [label for label in labels if label is not None]


def _lookalikes(task: str, classes: Classes) -> list[str]:
    """Classes that differ only in spacing, letter width or a final stop: likely a typing slip."""
    alike = defaultdict(list)
    for label in classes.values:
        plain = unicodedata.normalize("NFKC", label_key(label))
        alike[" ".join(plain.split()).rstrip(".")].append(label)
    return [
        f"{task}: {' and '.join(map(repr, labels))} are separate classes. If they are one, "
        "spell them alike."
        for labels in alike.values()
        if len(labels) > 1
    ]


def _mixtures(task: str, classes: Classes) -> list[str]:
    """Classes that are other classes' names joined, as in a multi-label column."""
    mixtures = [
        label
        for label in classes.values
        if JOINER in str(label) and all(classes.number(p) >= 0 for p in str(label).split(JOINER))
    ]
    return [
        f"{task}: {label!r} is taken for one class. If rows have several labels, set "
        "multi_label=True (--multi-label)."
        for label in mixtures[:1]
    ]


def _new_labels(task: str, spelling: dict[str, Label], corrected: list[Label]) -> list[str]:
    notes = []
    for key, label in {label_key(label): label for label in corrected}.items():
        if key not in spelling:
            if key in _VERDICTS:
                raise ShortlistError(
                    f"The corrections for {task!r} hold {label!r}, which is not a label. Write "
                    "the true label there; to confirm a prediction, copy it."
                )
            nearest = difflib.get_close_matches(key, spelling, n=1, cutoff=0)
            hint = f" The nearest known spelling is {spelling[nearest[0]]!r}." if nearest else ""
            notes.append(f"{task}: the corrections add the new label {label!r}.{hint}")
    return notes


def _descriptions(given: Mapping[Any, Any], task: str, classes: Classes) -> list[str]:
    """`given` maps labels to descriptions, or task names to such mappings."""
    own = given.get(task)
    described = np.full(len(classes), "", dtype=object)
    for label, description in (own if isinstance(own, Mapping) else given).items():
        number = classes.number(as_label(label))
        if number >= 0 and not isinstance(description, Mapping):
            described[number] = as_text(description)
    return described.tolist()
