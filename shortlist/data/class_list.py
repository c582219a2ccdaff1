"""A closed list of classes, with what the user knows about each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.data.labels import Label, as_label, label_key
from shortlist.data.limits import MAX_CLASSES, MAX_SYNONYMS
from shortlist.data.texts import as_text
from shortlist.errors import ShortlistError, option_name
from shortlist.options import for_each_task

COLUMNS = ("label", "description", "synonyms", "parent", "code")
STEP = " > "


@dataclass(frozen=True)
class ListedClass:
    label: Label
    description: str = ""
    synonyms: Sequence[str] = ()
    parent: str = ""  # a path, broadest first
    code: str = ""


@dataclass(frozen=True)
class ClassList:
    entries: list[ListedClass]

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a table of `COLUMNS`, a mapping from names to descriptions, or names and paths."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str | PathLike) or not isinstance(given, Iterable):
            raise ShortlistError(
                f"{option_name('classes')} takes a list of names, a dict of descriptions or a "
                f"DataFrame, not {given!r}. Read a file first, with pandas.read_csv."
            )
        if isinstance(given, Mapping):
            given = pd.DataFrame({"label": list(given), "description": list(given.values())})
        entries = _from_table(given) if isinstance(given, pd.DataFrame) else _from_paths(given)
        distinct: dict[str, ListedClass] = {}
        for entry in entries:
            first = distinct.setdefault(label_key(entry.label), entry)
            if first is not entry and astuple(first)[1:] != astuple(entry)[1:]:
                raise ShortlistError(
                    f"The class list has {entry.label!r} twice, with different details. Keep one, "
                    "or give each a name of its own."
                )
        synonyms = sum(len(entry.synonyms) for entry in distinct.values())
        if not 1 < len(distinct) <= MAX_CLASSES or synonyms > MAX_SYNONYMS:
            raise ShortlistError(
                f"The class list has {len(distinct):,} classes and {synonyms:,} synonyms. Give 2 "
                f"to {MAX_CLASSES:,} classes, and at most {MAX_SYNONYMS:,} synonyms."
            )
        return cls(list(distinct.values()))

    @property
    def labels(self) -> list[Label]:
        return [entry.label for entry in self.entries]

    def in_order(self, labels: Sequence[Label]) -> Self:
        """An entry for each of `labels`: a bare one where the list has none."""
        by_key = {label_key(entry.label): entry for entry in self.entries}
        return type(self)([by_key.get(label_key(own)) or ListedClass(own) for own in labels])


@dataclass(frozen=True)
class Tree:
    """The ancestors of some classes."""

    nodes: list[str]  # each one's whole path
    paths: np.ndarray  # (classes, depth): nodes, nearest first; a short path repeats its last
    has_parent: np.ndarray  # (classes,) bool; the path of a class without one means nothing
    members: csr_array  # (classes, nodes): 1 where the class lies under the node, or is the node

    @classmethod
    def of(cls, labels: Sequence[Label], parents: Sequence[str]) -> Self | None:
        """None if no class has a parent."""
        steps = list(map(_steps, parents))
        lines = [[STEP.join(own[:end]) for end in range(len(own), 0, -1)] for own in steps]
        spelling = {label_key(node): node for line in reversed(lines) for node in line}
        if not spelling:
            return None
        numbers = {key: number for number, key in enumerate(spelling)}
        paths = np.zeros((len(lines), max(map(len, lines))), np.intp)
        pairs = []
        for row, (label, line) in enumerate(zip(labels, lines, strict=True)):
            found = [numbers[label_key(node)] for node in line]
            paths[row], paths[row, : len(found)] = found[-1] if found else 0, found
            itself = numbers.get(label_key(STEP.join([*line[:1], str(label).split(STEP)[-1]])))
            pairs += [(row, node) for node in [*found, itself] if node is not None]
        ones, shape = np.ones(len(pairs), np.float32), (len(lines), len(numbers))
        members = csr_array((ones, tuple(np.transpose(pairs))), shape)
        return cls(list(spelling.values()), paths, np.array(list(map(bool, lines))), members)


def by_task(given: Any) -> bool:
    """Whether `given` maps tasks to lists, and not names to descriptions."""
    values = given.values() if isinstance(given, Mapping) else ()
    return any(isinstance(v, ClassList | Iterable) and not isinstance(v, str) for v in values)


def class_lists(given: Any, tasks: Sequence[str]) -> dict[str, ClassList]:
    """The list of each task that has one."""
    if by_task(given) and len(given) == len(tasks) == 1:  # a lone task has it under any name
        given = dict(zip(tasks, given.values(), strict=True))
    each = for_each_task("classes", given, tasks) if by_task(given) else [given] * len(tasks)
    return {
        task: ClassList.of(own) for task, own in zip(tasks, each, strict=True) if own is not None
    }


def _from_table(table: pd.DataFrame) -> list[ListedClass]:
    table = table.rename(columns=lambda name: str(name).strip().lower())
    if "label" not in table:
        raise ShortlistError(
            f"The class list needs a column 'label', and has {list(table.columns)}. It may also "
            f"have {', '.join(COLUMNS[1:])}."
        )
    entries = []
    cells = table.reindex(columns=COLUMNS).astype(object).itertuples(index=False)
    for number, (name, description, synonyms, parent, code) in enumerate(cells, 1):
        parts = as_text(synonyms).split("|") if pd.api.types.is_scalar(synonyms) else synonyms or ()
        details = (
            as_text(description),
            [synonym for synonym in map(as_text, parts) if synonym],
            STEP.join(_steps(as_text(parent))),
            as_text(as_label(code)),
        )
        if (label := as_label(name)) is not None:
            entries.append(ListedClass(label, *details))
        elif any(details):
            raise ShortlistError(f"Class {number} of the list has no label. Name or remove it.")
    return entries


def _from_paths(lines: Iterable[Any]) -> list[ListedClass]:
    """A name that stands under several parents, such as "Other", keeps its whole path."""
    names = [name for name in map(as_label, lines) if name is not None]
    paths: list[list[Any]] = [(isinstance(name, str) and _steps(name)) or [name] for name in names]
    uses = Counter(path[-1] for path in {tuple(map(label_key, path)) for path in paths})
    return [
        ListedClass(
            STEP.join(path) if len(path) > 1 and uses[label_key(path[-1])] > 1 else path[-1],
            parent=STEP.join(path[:-1]),
        )
        for path in paths
    ]


def _steps(path: str) -> list[str]:
    return [step.strip() for step in " ".join(path.split()).split(STEP) if step.strip()]
