"""A person's labels for chosen texts: how they are spelt, what they imply, and that they stand."""

import difflib
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shortlist.data.dataset import Dataset, Origin
from shortlist.data.duplicates import exact_groups, numbered, text_key, without_numbers
from shortlist.data.labels import Classes, Label, flat_labels, label_key
from shortlist.data.links import find_links
from shortlist.data.split import Roles, one_of_each_group
from shortlist.errors import ShortlistError, ShortlistWarning

NEW = "new:"
_MOST_SKIPPED = 0.05  # of the random rows; that many can cost as much coverage
# What people type in place of a label.
_REMARKS = {
    *("ok", "okay", "yes", "no", "correct", "incorrect", "right", "wrong", "✓", "✔", "?"),
    *("x", "n/a", "na", "skip", "-", "--", "–", "—", "??", "unsure", "todo"),
}


def spelt_as_known(corrections: Dataset, known: Dataset, typed: bool = False) -> Dataset:
    """The corrections with each label spelt as in `known`.

    Where they were `typed` into a sheet, a slip is likelier than a new class, so one must be
    announced as `new: NAME`.
    """
    labels = {}
    for task, column in corrections.labels.items():
        classes = Classes.of(flat_labels(known.labels[task], known.multi_label), task)[0].values
        classes = [*(known.indicator_columns or ()), *classes, *known.listed.get(task, ())]
        spelling = {label_key(label): label for label in classes}
        given = dict.fromkeys(flat_labels(column, known.multi_label))
        announced = {label: str(label)[len(NEW) :].strip() for label in given if _announces(label)}
        spelling = {label_key(name): name for name in announced.values() if name} | spelling
        spelt = {
            label: _spelt(announced.get(label) or label, spelling, task, typed)
            if label_key(label) not in spelling
            else spelling[label_key(label)]
            for label in given
        }
        if typed:  # a class such as "no" stays announced, or fitting would take it for a remark
            new = {label_key(name) for name in announced.values()} & _REMARKS
            spelt = {k: f"{NEW} {v}" if label_key(v) in new else v for k, v in spelt.items()}
        labels[task] = [
            [spelt[label] for label in cell] if isinstance(cell, list) else spelt.get(cell)
            for cell in column
        ]
    return replace(corrections, labels=labels)


def spelt_as_typed(label: Label, known: Sequence[Label], task: str) -> Label:
    """One label as a person typed it: a known class, or one that is announced."""
    spelling = {label_key(own): own for own in known}
    if _announces(label) and (name := str(label)[len(NEW) :].strip()):
        return spelling.get(label_key(name), name)
    return _spelt(label, spelling, task, typed=True)


def _announces(label: Label) -> bool:
    return label_key(label).startswith(NEW)


def _spelt(label: Label, spelling: dict[str, Label], task: str, typed: bool) -> Label:
    key = label_key(label)
    if key in spelling:
        return spelling[key]
    # A spreadsheet drops the zeros of a code such as 007 or 1.10.
    number = _as_number(key)
    codes = [known for own, known in spelling.items() if _as_number(own) == number]
    if number is not None and len(codes) == 1:
        return codes[0]
    if key in _REMARKS:
        raise ShortlistError(
            f"The corrections for {task!r} hold {label!r}, which is not a label. Write the true "
            "label there, copy the prediction to confirm it, or leave the cell blank."
        )
    if typed:
        raise ShortlistError(
            f"The corrections for {task!r} hold {label!r}, which is not a known label."
            f"{nearest_spelling(label, list(spelling.values()))} To add a class, write "
            f"'{NEW} {label}' in one of its cells."
        )
    return label


def _as_number(key: str) -> float | None:
    return float(key) if key.replace(".", "", 1).isdecimal() else None


def nearest_spelling(label: Label, known: Sequence[Label]) -> str:
    """A sentence for a message, with its leading space; "" if nothing is known."""
    spelling = {label_key(each): each for each in known}
    nearest = difflib.get_close_matches(label_key(label), spelling, n=1, cutoff=0)
    return f" The nearest known spelling is {spelling[nearest[0]]!r}." if nearest else ""


def added_labels(corrections: Dataset, known: Dataset) -> list[str]:
    """A note for each class that the corrections add."""
    notes = []
    for task, column in corrections.labels.items():
        old = list(dict.fromkeys(flat_labels(known.labels[task], known.multi_label)))
        old += known.listed.get(task, ())
        keys = set(map(label_key, old))
        notes += [
            f"{task}: the corrections add the new label {label!r}.{nearest_spelling(label, old)}"
            for label in dict.fromkeys(flat_labels(column, known.multi_label))
            if label_key(label) not in keys
        ]
    return notes


def with_draws(answers: Dataset, numbers: Sequence[int | None], source: str = "") -> Dataset:
    """A review's answers as corrections, but for its random rows, which have `numbers` from 1.

    People skip hard rows, and sets calibrated without them would be too small. So the draw counts
    only up to the last answer before which few were skipped. Later answers only train.
    """
    drawn = [row for row, number in enumerate(numbers) if number]
    labelled = answers.take(drawn).label_codes() >= 0
    whole = np.array(drawn, dtype=np.intp)[labelled[:, labelled.any(axis=0)].all(axis=1)]
    asked = np.array([numbers[row] for row in whole], dtype=np.int64)
    distinct = np.unique(asked)
    skipped = distinct - np.arange(1, len(distinct) + 1)
    last = distinct[skipped <= _MOST_SKIPPED * distinct].max(initial=0)
    if skipped.any():
        effect = (
            f"only the first {last:,} calibrate"
            if last < distinct[-1]
            else f"the coverage can fall short by up to {skipped[-1] / last:.1%}"
        )
        message = (
            f"{source and f'{source}: '}{skipped[-1]:,} of the first {distinct[-1]:,} random rows "
            f"have no answer, so {effect}. Answer those too."
        )
        warnings.warn(message, ShortlistWarning, stacklevel=2)
    answers = answers.with_origin(Origin.CORRECTION)
    answers.origins[whole[asked <= last]] = Origin.DRAWN
    return answers


def best_judged(rows: Dataset, people: Dataset) -> Dataset:
    """`rows` without the machines' labels that a better judge has overruled, or that came again.

    A person outranks an LLM, and an LLM the scorer. `people` holds further labels of theirs.
    """
    if rows.by_person.all():
        return rows
    both = rows + people.with_origin(Origin.CORRECTION)
    texts, labels = exact_groups(both.texts).tolist(), {}
    order = np.lexsort((-np.arange(len(both)), both.origins)).tolist()
    for task, column in both.labels.items():
        best: dict[int, int] = {}
        for row in order:
            if column[row] is not None:
                best.setdefault(texts[row], row)
        labels[task] = [
            column[row] if person or best.get(texts[row]) == row else None
            for row, person in enumerate(rows.by_person.tolist())
        ]
    rows = replace(rows, labels=labels)
    return rows.take(rows.usable())


def corrected(rows: Dataset, corrections: Dataset) -> tuple[Dataset, Dataset]:
    """All rows with the corrections in force, and the corrections: one a text, the last winning.

    A text that is among `rows` already gets the new label there, and so keeps its role. Training on
    a calibration row would leak, and dropping it would remove the hard rows. Other texts are added.
    A text that a review drew at random keeps that origin, even if it was corrected before.
    """
    if not len(corrections):
        return rows, corrections
    groups = exact_groups(corrections.texts + rows.texts)
    own, of_rows = groups[: len(corrections)], groups[len(corrections) :]
    merged = corrections.take(np.unique(own, return_index=True)[1])
    for task, column in corrections.labels.items():
        for group, label in zip(own.tolist(), column, strict=True):
            if label is not None:
                merged.labels[task][group] = label
    merged = _with_implied(merged, rows).with_origin(Origin.CORRECTION)
    labels = {task: list(column) for task, column in rows.labels.items()}
    for row in np.flatnonzero(of_rows < len(merged)).tolist():
        for task, column in merged.labels.items():
            if (label := column[of_rows[row]]) is not None:
                labels[task][row] = label
    new = np.setdiff1d(np.arange(len(merged)), of_rows)
    rows = replace(rows, labels=labels) + merged.take(new)
    drawn = np.isin(np.concatenate([of_rows, new]), own[corrections.origins == Origin.DRAWN])
    rows.origins[drawn & (rows.origins == Origin.CORRECTION)] = Origin.DRAWN
    return rows, merged


def _with_implied(corrections: Dataset, rows: Dataset) -> Dataset:
    """A blank category becomes the one that the corrected fine label usually has."""
    if rows.multi_label or len(rows.labels) < 2:
        return corrections
    both = rows.take(one_of_each_group(rows.groups("exact"), np.arange(len(rows)), 0)) + corrections
    codes, tasks = both.label_codes(), list(rows.labels)
    labels = {task: list(column) for task, column in corrections.labels.items()}
    for link in find_links(list(codes.T), (codes.max(axis=0) + 1).tolist()):
        coarse = labels[tasks[link.coarse]]
        names = dict(zip(codes[:, link.coarse], both.labels[tasks[link.coarse]], strict=True))
        usual, seen = link.pairs.argmax(axis=1), link.pairs.sum(axis=1)
        for row, fine in enumerate(codes[-len(corrections) :, link.fine]):
            if coarse[row] is None and fine >= 0 and seen[fine]:
                coarse[row] = names[usual[fine]]
    return replace(corrections, labels=labels)


@dataclass(frozen=True)
class KnownTexts:
    """Texts whose labels are looked up, and not predicted."""

    corrections: Dataset
    # Calibration texts that came again and again. They will come once more, and never trained.
    recurring: Dataset

    @classmethod
    def of(cls, corrections: Dataset, rows: Dataset, roles: Roles) -> "KnownTexts":
        repeated = roles.calibration[np.bincount(roles.groups)[roles.groups[roles.calibration]] > 1]
        if not len(repeated):
            return cls(corrections, rows.take([]))
        keys = [text_key(text) for text in rows.texts]
        forms = numbered([without_numbers(key) for key in keys])
        labellings = np.unique(np.column_stack([forms, rows.label_codes()]), axis=0)[:, 0]
        unanimous = (np.bincount(forms) > 1) & (np.bincount(labellings) == 1)
        first = np.unique(numbered(keys), return_index=True)[1]
        held = np.isin(forms[first], forms[repeated]) & unanimous[forms[first]]
        return cls(corrections, rows.take(first[held]))

    @cached_property
    def _labels(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """By a text's key; and by that without its numbers, where several have been seen."""
        rows = self.recurring + self.corrections
        keys = [text_key(text) for text in rows.texts]
        exact = dict(zip(keys, zip(*rows.labels.values(), strict=True), strict=True))
        forms = {key: without_numbers(key) for key in keys[: len(self.recurring)]}
        variants = Counter(forms.values())
        return exact, {form: exact[key] for key, form in forms.items() if variants[form] > 2}

    def find(self, texts: Sequence[str]) -> dict[int, dict[int, Any]]:
        """For each task's number, the known labels by position in `texts`."""
        exact, forms = self._labels
        found: dict[int, dict[int, Any]] = defaultdict(dict)
        for row, key in enumerate(map(text_key, texts) if exact or forms else ()):
            labels = exact.get(key) or (forms and forms.get(without_numbers(key)))
            for task, label in enumerate(labels or ()):
                if label is not None:
                    found[task][row] = label
        return found
