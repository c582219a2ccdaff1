"""Each task's classes, from its class list or its labelled rows."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from shortlist.data.class_list import ClassList, class_lists
from shortlist.data.corrections import nearest_spelling
from shortlist.data.dataset import Dataset, Origin
from shortlist.data.label_cells import JOINER, find_form
from shortlist.data.labels import MULTI_LABEL_TASK, Classes, as_label, flat_labels, label_key
from shortlist.data.texts import as_text
from shortlist.errors import ShortlistError, option_name
from shortlist.options import FitOptions, for_each_task

_SAYS_NOTHING = {"label", MULTI_LABEL_TASK, "class", "target", "y"}


@dataclass(frozen=True)
class Schema:
    """What a task is about, before anything is learnt."""

    name: str
    subject: str  # what prompts call the task
    classes: Classes
    descriptions: list[str]
    multi_label: bool
    none: int | None  # the "none of these" label
    listed: ClassList | None = None  # in the order of `classes`, if they are a closed list

    def numbers(self, labels: Sequence[Any]) -> np.ndarray:
        """Class numbers, negative if unknown; multi-label: (rows, classes) bool."""
        if self.multi_label:
            return self.classes.indicator(labels, self.none)[:, :-1].copy()
        return self.classes.encode(labels)


def with_lists(rows: Dataset, options: FitOptions) -> Dataset:
    """The rows, knowing their tasks' closed lists. A label outside its list is refused."""
    lists = class_lists(options.classes, list(rows.labels))
    rows = replace(rows, listed={task: own.labels for task, own in lists.items()})
    refuse_unlisted(rows, options)
    return rows


def refuse_unlisted(rows: Dataset, options: FitOptions) -> None:
    """A correction is let through, since a person may add a class."""
    rows = rows.take(np.flatnonzero(rows.origins != Origin.CORRECTION)) if rows.listed else rows
    for task, listed in rows.listed.items():
        keys = {label_key(label) for label in [*listed, options.none_label] if label is not None}
        labels = dict.fromkeys(flat_labels(rows.labels[task], rows.multi_label))
        if outside := [label for label in labels if label_key(label) not in keys]:
            more = f" Nor are {len(outside) - 1:,} more labels." if len(outside) > 1 else ""
            raise ShortlistError(
                f"The label {outside[0]!r} of {task!r} is not in the class list."
                f"{nearest_spelling(outside[0], listed)}{more} Correct the rows or the list."
            )


def find_schemas(rows: Dataset, options: FitOptions) -> tuple[list[Schema], list[str]]:
    """The tasks of these usable rows, and notes on their labels."""
    schemas, notes = [], []
    names, none_label = list(rows.labels), as_label(options.none_label)
    multi_label, columns = rows.multi_label, rows.indicator_columns
    lists = class_lists(options.classes, names)
    if none_label is not None and not multi_label:
        raise ShortlistError(
            f"The none label {none_label!r} needs {option_name('multi_label', True)}."
        )
    for name, subject in zip(names, for_each_task("task", options.task, names), strict=True):
        labels = flat_labels(rows.labels[name], multi_label)
        labels += [own for own in [*(columns or ()), none_label] if own is not None]
        if listed := lists.get(name):  # its spelling wins
            spelling = {label_key(label): label for label in listed.labels}
            labels = [*listed.labels, *(spelling.get(label_key(own), own) for own in labels)]
        classes, merged = Classes.of(labels, name)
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
        notes += _lookalikes(name, classes) + ([] if multi_label else _mixtures(name, classes))
        if subject is None:
            subject = "" if name.lower() in _SAYS_NOTHING or name.isdigit() else name
        none = None if none_label is None else classes.number(none_label)
        described = _descriptions(options.descriptions or {}, name, classes)
        if listed:
            listed = listed.in_order(classes.values)
            pairs = zip(described, listed.entries, strict=True)
            described = [own or entry.description for own, entry in pairs]
        subject = " ".join(subject.split())
        schemas.append(Schema(name, subject, classes, described, multi_label, none, listed))
    if options.descriptions and not any(chain.from_iterable(s.descriptions for s in schemas)):
        raise ShortlistError(
            f"No description matches a class: they start with "
            f"{next(iter(options.descriptions))!r}, and the classes with "
            f"{schemas[0].classes.values[0]!r}."
        )
    return schemas, notes


def unused_descriptions(schemas: Sequence[Schema], options: FitOptions) -> list[str]:
    """A warning, if some described labels are no task's classes."""
    given = options.descriptions or {}
    labels = [k for key, v in given.items() for k in (v if isinstance(v, Mapping) else [key])]
    unused = [
        label
        for label in dict.fromkeys(labels)
        if all(schema.classes.number(as_label(label)) < 0 for schema in schemas)
    ]
    return [
        f"{len(unused):,} of the described labels, such as {label!r}, have no row, so the model "
        f"can never give them. To make them classes, list them all in {option_name('classes')}."
        for label in unused[:1]
    ]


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
    joiner = JOINER
    with suppress(ShortlistError):
        joiner = find_form(classes.values)
    mixtures = [
        label
        for label in classes.values
        if joiner in str(label) and all(classes.number(p) >= 0 for p in str(label).split(joiner))
    ]
    return [
        f"{task}: {label!r} is taken for one class. If rows have several labels, set "
        f"{option_name('multi_label', True)}."
        for label in mixtures[:1]
    ]


def _descriptions(given: Mapping[Any, Any], task: str, classes: Classes) -> list[str]:
    """`given` maps labels to descriptions, or task names to such mappings."""
    own = given.get(task)
    described = np.full(len(classes), "", dtype=object)
    for label, description in (own if isinstance(own, Mapping) else given).items():
        number = classes.number(as_label(label))
        if number >= 0 and not isinstance(description, Mapping):
            described[number] = as_text(description)
    return described.tolist()
