"""Training rows whose label is probably wrong, and classes that seem to be the same.

Each row is judged by a scorer that saw neither it nor its repeats.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.data.dataset import Dataset
from shortlist.model.model import BATCH_ROWS, Model
from shortlist.model.task import Task
from shortlist.model.training import fit
from shortlist.options import FitOptions
from shortlist.pipeline.result import CHECKED
from shortlist.scorers.base import EmbeddingCache, Progress, no_progress

AUDIT_FIELDS = ("suggested", "doubt", "reason", "similar", "similar_row", CHECKED)
ROW = "audit_row"
_FOLD_SHARE = 0.25
_LEAST_PROBABILITY = 1e-7
_NEGLIGIBLE = 0.02
_SAME_OVERLAP, _SAME_LEAST_ROWS = 0.5, 3


class TaskAudit(TypedDict):
    suspects: int
    conflicting_repeats: int
    same_classes: list[list[Any]]


class AuditSummary(TypedDict):
    rows: int
    suspects: int
    tasks: dict[str, TaskAudit]


@dataclass(frozen=True)
class Audit:
    suspects: pd.DataFrame  # likeliest error first, indexed by position among the audited rows
    summary: AuditSummary


def audit_columns(tasks: list[str]) -> list[str]:
    return [ROW, *(f"{task}_{field}" for task in tasks for field in AUDIT_FIELDS)]


def audit(
    dataset: Dataset,
    options: FitOptions = FitOptions(),  # noqa: B008 (it is frozen)
    progress: Progress = no_progress,
) -> Audit:
    options = replace(options, coverage=None, delta=None, conformal="lac")
    cache, usable = EmbeddingCache(), dataset.usable()
    model = fit(dataset, options, progress=progress, cache=cache)
    rows = replace(dataset.take(usable), dates=None)
    repeats = rows.groups("exact")
    tasks = [_Suspicions(task, rows, repeats) for task in model.tasks]
    for held, probabilities in _out_of_fold(model, rows, progress, cache):
        for own, of_task in zip(tasks, probabilities, strict=True):
            own.judge(held, of_task)

    odds = np.max([np.where(own.listed, own.log_odds, -np.inf) for own in tasks], axis=0)
    listed = np.flatnonzero(odds > -np.inf)
    listed = listed[np.argsort(-odds[listed], kind="stable")]
    similar = _similar_rows(model, rows, tasks, listed)
    columns = [own.columns(listed, like) for own, like in zip(tasks, similar, strict=True)]
    suspects = pd.DataFrame(
        zip(rows.ids[listed].tolist(), *(c for own in columns for c in own), strict=True),
        columns=audit_columns(list(rows.labels)),
        index=usable[listed],
        dtype=object,
    )
    by_task = {own.task.name: own.summary() for own in tasks}
    return Audit(suspects, {"rows": len(rows), "suspects": len(listed), "tasks": by_task})


def _positions(model: Model, rows: Dataset) -> np.ndarray:
    """Of each of the model's training rows among `rows`, or -1."""
    return pd.Index(rows.ids).get_indexer(model.row_numbers)


def _out_of_fold(
    model: Model, rows: Dataset, progress: Progress, cache: EmbeddingCache
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Rows, and each task's probabilities for them.

    Fitting has left out one row of each group, or in a large file some. Folds judge the rest.
    """
    groups, positions = np.zeros(len(rows), np.intp), _positions(model, rows)
    groups[positions[positions >= 0]] = model.groups[positions >= 0]
    places = [pd.Index(model.groups[t.tuning.rows]).get_indexer(groups) for t in model.tasks]
    labelled = [task.encode(rows.labels[task.name]).labelled for task in model.tasks]
    missing = np.any([own & (at < 0) for own, at in zip(labelled, places, strict=True)], axis=0)
    missing = np.isin(groups, groups[missing])
    for batch in _batches(np.flatnonzero(~missing)):
        yield (
            batch,
            [t.tuning.probabilities[at[batch]] for t, at in zip(model.tasks, places, strict=True)],
        )

    count = math.ceil(missing.mean() / _FOLD_SHARE)
    folds = np.random.default_rng(model.seed).permutation(groups.max() + 1)[groups]
    for fold in range(count):
        progress("Judging rows", fold, count)
        held = missing & (folds % count == fold)
        other = fit(rows.take(np.flatnonzero(~held)), model.options, cache=cache)
        for batch in _batches(np.flatnonzero(held)):
            scores = other.scorer.score(rows.take(batch).texts).probabilities
            wide = [np.zeros((len(batch), len(task.classes)), np.float32) for task in model.tasks]
            for task, theirs, own, found in zip(
                model.tasks, other.tasks, wide, scores, strict=True
            ):
                own[:, task.classes.encode(theirs.classes.values)] = found
            yield batch, wide


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS))


class _Suspicions:
    """One task's case against each row's label. It keeps no matrix of probabilities."""

    def __init__(self, task: Task, rows: Dataset, repeats: np.ndarray) -> None:
        self.task, self._rows, self._repeats = task, rows, repeats
        truth = task.encode(rows.labels[task.name])
        self._y, self._labelled = truth.y, truth.labelled
        self.suggested, self.log_odds = self._y.copy(), np.full(len(rows), -np.inf)
        # For each class, the sum of its rows' probabilities.
        self._confusion = csr_array((len(task.classes), len(task.classes)), dtype=np.float32)

        codes = rows.label_codes()[:, list(rows.labels).index(task.name)]
        votes = pd.DataFrame({"text": repeats, "label": codes})[self._labelled]
        votes["count"] = votes.groupby(["text", "label"])["label"].transform("size")
        leaders = votes.sort_values("count", ascending=False, kind="stable")
        leaders = leaders.drop_duplicates(["text", "label"]).groupby("text").head(2)
        # A row's rival is a repeat of it with another label, which is given at least as often.
        pairs = votes.reset_index().merge(leaders.reset_index(), on="text", suffixes=("", "_2"))
        pairs = pairs[(pairs["label"] != pairs["label_2"]) & (pairs["count"] <= pairs["count_2"])]
        pairs = pairs.sort_values("count_2", kind="stable")
        self.rivals, self._outvoted = np.full(len(rows), -1), np.ones(len(rows))
        self.rivals[pairs["index"]] = pairs["index_2"]
        self._outvoted[pairs["index"]] = pairs["count_2"] / pairs["count"]

    @property
    def listed(self) -> np.ndarray:
        return (self.log_odds > 0) | (self.rivals >= 0)

    def judge(self, rows: np.ndarray, probabilities: np.ndarray) -> None:
        rows, probabilities = rows[self._labelled[rows]], probabilities[self._labelled[rows]]
        given, rivals = self.task.indicator(self._y[rows]), self.rivals[rows]
        clipped = np.clip(probabilities.astype(float), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        # Nothing can speak for the label of a class's only example, so that is not held against it.
        unseen = given & (probabilities == 0) & (self.task.support <= 1)
        if self.task.multi_label:
            against = np.where(given, -1, 1) * (np.log(clipped) - np.log1p(-clipped))
            against[unseen] = 0
            suggested, log_odds = given ^ (against > 0), against.max(axis=1)
        else:
            suggested = np.where(given, 0, clipped).argmax(axis=1)
            suggested = np.where(rivals >= 0, self._y[rivals], suggested)
            best = clipped[np.arange(len(rows)), suggested]
            log_odds = np.log(best / np.where(unseen.any(axis=1), 1 - best, clipped[given]))
            notable = csr_array(np.where(probabilities > _NEGLIGIBLE, probabilities, 0))
            self._confusion += csr_array(given).T @ notable
        suggested[rivals >= 0] = self._y[rivals[rivals >= 0]]
        self.suggested[rows] = suggested
        self.log_odds[rows] = log_odds + np.log(self._outvoted[rows])

    def supporting(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(rows, others): the other row is another text, and has what is suggested for this one."""
        if self.task.multi_label:
            changes = self.suggested[rows].astype(np.float32) - self._y[rows]
            agrees = changes @ self._y[others].T == (changes > 0).sum(axis=1, keepdims=True)
        else:
            agrees = self.suggested[rows, None] == self._y[others]
        return (
            agrees & self._labelled[others] & (self._repeats[rows, None] != self._repeats[others])
        )

    def columns(self, rows: np.ndarray, similar: np.ndarray) -> list[list[Any]]:
        """Those of `AUDIT_FIELDS`, blank where only another task's label is in doubt."""
        rivals, suggested = self.rivals[rows], self.suggested[rows]
        similar = np.where(rivals >= 0, rivals, similar).tolist()
        columns: list[list[Any]] = [
            self.task.decode(suggested, suggested.astype(float)),
            (1 / (1 + np.exp(-self.log_odds[rows]))).round(4).tolist(),
            np.where(rivals >= 0, "conflicting_repeat", "likelier_label").tolist(),
            [self._rows.texts[row] if row >= 0 else None for row in similar],
            [int(self._rows.ids[row]) if row >= 0 else None for row in similar],
        ]
        listed = self.listed[rows]
        shown = [[v if on else None for v, on in zip(c, listed, strict=True)] for c in columns]
        return [*shown, [""] * len(rows)]

    def summary(self) -> TaskAudit:
        return {
            "suspects": int(self.listed.sum()),
            "conflicting_repeats": int((self.rivals >= 0).sum()),
            "same_classes": self._same_classes(),
        }

    def _same_classes(self) -> list[list[Any]]:
        """Pairs whose rows get about the same odds between the two, whichever they belong to."""
        own, pairs = self._confusion.diagonal(), self._confusion.multiply(self._confusion.T).tocoo()
        one, other, totals = pairs.row, pairs.col, self._confusion.sum(axis=1)
        overlap = np.sqrt(pairs.data / np.maximum(own[one] * own[other], 1e-9))
        within = own[one] + own[other] + self._confusion[one, other] + self._confusion[other, one]
        same = (
            (one < other)
            & (overlap >= _SAME_OVERLAP)
            & (within > (totals[one] + totals[other]) / 2)  # and not merely hard to tell from all
            & (np.minimum(self.task.support[one], self.task.support[other]) >= _SAME_LEAST_ROWS)
        )
        values, order = self.task.classes.values, np.argsort(-overlap, kind="stable")
        return [[values[one[pair]], values[other[pair]]] for pair in order if same[pair]]


def _similar_rows(
    model: Model, rows: Dataset, tasks: list[_Suspicions], listed: np.ndarray
) -> np.ndarray:
    """(tasks, listed): the closest row that has the suggested label and is no suspect, or -1."""
    pool, found = _positions(model, rows)[model.pool], [np.empty((len(tasks), 0), np.intp)]
    for batch in _batches(listed):
        similarity, closest = model.scorer.scorer.pool_similarity(rows.take(batch).texts), []
        for own in tasks:
            fitting = own.supporting(batch, pool) & (pool >= 0)
            best = np.where(fitting, similarity - own.listed[pool], -np.inf).argmax(axis=1)
            closest.append(np.where(fitting.any(axis=1), pool[best], -1))
        found.append(np.array(closest))
    return np.hstack(found)
