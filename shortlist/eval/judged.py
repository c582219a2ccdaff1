"""Decisions on labelled rows, beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.data.labels import Classes, Label
from shortlist.llm.backends.base import Reply
from shortlist.model.model import Rows
from shortlist.pipeline.outcome import FIELDS, TaskOutcome
from shortlist.pipeline.prompter import Case
from shortlist.pipeline.run import Run
from shortlist.scorers.base import Progress

_CHUNK_ROWS = 2_048
_CHUNK_ROWS_WITH_LLM = 64  # so that progress shows, and long prompts do not pile up
_COSTS = ("questions", "too_long", "prompt_chars", "prompt_tokens", "reply_tokens")


@dataclass(frozen=True)
class Answers:
    """A task's true labels. `classes` holds them all, also those that a model never saw."""

    classes: Classes
    multi_label: bool
    labels: list[list[Label] | None]  # None for an unlabelled row

    @classmethod
    def of(cls, column: Sequence[Any], known: Classes, multi_label: bool, none: int | None) -> Self:
        lists = [cell if multi_label or cell is None else [cell] for cell in column]
        unseen = [label for row in lists for label in row or () if known.number(label) < 0]
        classes = Classes(known.values + Classes.of(unseen, "The label column")[0].values)
        nothing = [] if none is None else [none]
        numbers = [row and sorted({classes.number(label) for label in row}) for row in lists]
        labels = [None if n is None else [classes.values[c] for c in n or nothing] for n in numbers]
        return cls(classes, multi_label, labels)

    def indicator(self, lists: Sequence[Sequence[Label] | None]) -> csr_array:
        """(rows, classes) of 0 and 1."""
        column = {value: number for number, value in enumerate(self.classes.values)}
        columns = np.array([column[label] for row in lists for label in row or ()], dtype=int)
        starts = np.cumsum([0] + [len(row or ()) for row in lists])
        ones = np.ones(len(columns), dtype=np.int32)
        return csr_array((ones, columns, starts), shape=(len(lists), len(self.classes)))

    def target(self, rows: np.ndarray) -> np.ndarray:
        """Those rows' labels as a scorer takes them."""
        lists = [self.labels[row] for row in rows]
        if self.multi_label:
            return self.indicator(lists).astype(bool).toarray()
        return self.classes.encode([labels[0] if labels else None for labels in lists])

    def columns_of(self, classes: Classes) -> np.ndarray:
        """Where each of a model's classes stands here."""
        return self.classes.encode(classes.values)

    @cached_property
    def support(self) -> np.ndarray:
        return self.indicator(self.labels).sum(axis=0)


@dataclass(frozen=True)
class Judged:
    """One task's decisions. `frame` has a row a text, and every label in it stands in a list."""

    answers: Answers
    frame: pd.DataFrame
    has_sets: bool
    probabilities: np.ndarray | None  # for a multi-label task, (rows, classes)
    sample: tuple[str, Reply] | None  # a prompt and its reply

    @cached_property
    def truth(self) -> csr_array:
        return self.answers.indicator(self.frame["true"].tolist())

    @cached_property
    def predicted(self) -> csr_array:
        return self.answers.indicator(self.frame["pred"].tolist())

    @cached_property
    def sets(self) -> csr_array:
        return self.answers.indicator(self.frame["set"].tolist())

    @cached_property
    def correct(self) -> np.ndarray:
        return (self.truth != self.predicted).sum(axis=1) == 0

    def predicting(self, labels: Sequence[list[Label]]) -> Self:
        """With other predictions. Those that change lose their confidence, and go to review."""
        frame = self.frame.assign(pred=pd.Series(labels, dtype=object))
        changed = frame["pred"] != self.frame["pred"]
        frame.loc[changed, ["confidence", "review"]] = np.nan, True
        return replace(self, frame=frame)

    def with_failures_wrong(self) -> Self:
        pairs = zip(self.frame["pred"], self.frame["failure"], strict=True)
        return self.predicting([[] if failure else labels for labels, failure in pairs])


def pooled(parts: Sequence[Judged]) -> Judged:
    probabilities = [part.probabilities for part in parts if part.probabilities is not None]
    return Judged(
        parts[0].answers,
        pd.concat([part.frame for part in parts], ignore_index=True),
        all(part.has_sets for part in parts),
        np.vstack(probabilities) if probabilities else None,
        next((part.sample for part in parts if part.sample), None),
    )


def judge(
    run: Run,
    rows: Rows,
    chosen: np.ndarray,
    answers: dict[str, Answers],
    progress: Progress,
    step: str,
) -> dict[str, Judged]:
    """Classify the `chosen` rows. Each task keeps those that have its label."""
    size = _CHUNK_ROWS_WITH_LLM if run.llm else _CHUNK_ROWS
    chunks = [chosen[start : start + size] for start in range(0, len(chosen), size)]
    texts = ([rows.texts[row] for row in chunk] for chunk in chunks)
    parts: dict[str, list[Judged]] = {task.name: [] for task in run.model.tasks}
    done = 0
    for chunk, outcomes in zip(chunks, run.stream(texts), strict=True):
        for outcome in outcomes:
            name = outcome.task.name
            parts[name].append(_judged(run, outcome, chunk, answers[name]))
        done += len(chunk)
        progress(step, done, len(chosen))
    return {name: pooled(of_task) for name, of_task in parts.items()}


def _judged(run: Run, outcome: TaskOutcome, rows: np.ndarray, answers: Answers) -> Judged:
    task = outcome.task
    frame = pd.DataFrame({field: outcome.column(field, run.model) for field in FIELDS})
    if not task.multi_label:
        frame["pred"] = [[label] for label in frame["pred"].tolist()]
    frame["row"], frame["true"] = rows, [answers.labels[row] for row in rows]
    frame[list(_COSTS)] = [_costs(run, exchanges) for exchanges in outcome.by_row()]
    labelled = frame["true"].notna().to_numpy()
    probabilities = None
    if task.multi_label:
        probabilities = np.zeros((labelled.sum(), len(answers.classes)), dtype=np.float32)
        probabilities[:, answers.columns_of(task.classes)] = outcome.probabilities[labelled]
    sent = ((case.question.prompt, reply) for case, reply in outcome.exchanges if case.fits)
    has_sets = task.calibration is not None
    return Judged(answers, frame[labelled], has_sets, probabilities, next(sent, None))


def _costs(run: Run, exchanges: list[tuple[Case, Reply]]) -> list[int]:
    """What a row would cost if no reply were on record."""
    sent = [(case, reply) for case, reply in exchanges if reply.failure != "too_long"]
    if not exchanges or run.llm is None:
        return [0] * len(_COSTS)
    count = run.llm.count_tokens
    return [
        len(exchanges),
        len(exchanges) - len(sent),
        sum(len(case.question.prompt) for case, _ in exchanges),
        sum(reply.prompt_tokens or count(case.question.prompt) for case, reply in sent),
        sum(reply.reply_tokens or count(reply.text) for _, reply in sent),
    ]
