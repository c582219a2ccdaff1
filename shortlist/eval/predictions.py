"""A pipeline's output on labelled rows, beside their true labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.data.dataset import Dataset
from shortlist.data.labels import Classes, Label
from shortlist.llm.backends.base import Reply
from shortlist.model.model import Model, batches
from shortlist.pipeline.backing_off import rungs_right
from shortlist.pipeline.result import FIELDS, Result
from shortlist.pipeline.run import Run
from shortlist.pipeline.weighing import Weighing
from shortlist.scorers.base import Progress

RECALL_AT = (5, 10)
_CHUNK_ROWS = 2_048
_CHUNK_ROWS_WITH_LLM = 64  # so that progress shows, and long prompts do not pile up
_COSTS = ["questions", "too_long", "prompt_chars", "prompt_tokens", "reply_tokens"]


@dataclass(frozen=True)
class TrueLabels:
    """One task's labels. `classes` holds them all, also those that a model never saw."""

    classes: Classes
    multi_label: bool
    rows: list[list[Label] | None]  # None for an unlabelled row

    @classmethod
    def of(cls, dataset: Dataset, task: Any) -> Self:
        """`task` is a model's, or a schema. Its classes come first, in its spelling."""
        pairs = zip(dataset.texts, dataset.labels[task.name], strict=True)
        cells = [cell if text else None for text, cell in pairs]
        lists = [cell if task.multi_label or cell is None else [cell] for cell in cells]
        unseen = [label for row in lists for label in row or () if task.classes.number(label) < 0]
        classes = Classes(task.classes.values + Classes.of(unseen, task.name)[0].values)
        nothing = [task.none] if task.multi_label and task.none is not None else []
        numbers = [row and sorted({classes.number(label) for label in row}) for row in lists]
        rows = [None if n is None else [classes.values[c] for c in n or nothing] for n in numbers]
        return cls(classes, task.multi_label, rows)

    def cells(self) -> list[Any]:
        """As a dataset holds them."""
        return [row if self.multi_label else row and row[0] for row in self.rows]

    def indicator(self, lists: Sequence[Sequence[Label] | None]) -> csr_array:
        """(rows, classes) of 0 and 1."""
        column = {value: number for number, value in enumerate(self.classes.values)}
        columns = np.array([column[label] for row in lists for label in row or ()], dtype=int)
        starts = np.cumsum([0] + [len(row or ()) for row in lists])
        ones = np.ones(len(columns), dtype=np.int32)
        return csr_array((ones, columns, starts), shape=(len(lists), len(self.classes)))

    @cached_property
    def support(self) -> np.ndarray:
        return self.indicator(self.rows).sum(axis=0)


@dataclass(frozen=True)
class Predictions:
    """One task's, from one model or from several folds' together."""

    labels: TrueLabels
    frame: pd.DataFrame  # a line a text; "true", "pred" and "set" hold lists of labels
    promised: float  # the stated coverage; NaN without sets
    classes: pd.DataFrame  # by class number: training rows, and what each label is promised
    probabilities: np.ndarray  # (rows, classes) for multi-label, and else with no columns
    sample: tuple[str, Reply] | None  # a prompt and its reply
    weighings: list[Weighing]  # one a model

    @cached_property
    def truth(self) -> csr_array:
        return self.labels.indicator(self.frame["true"].tolist())

    @cached_property
    def predicted(self) -> csr_array:
        return self.labels.indicator(self.frame["pred"].tolist())

    @cached_property
    def sets(self) -> csr_array:
        return self.labels.indicator(self.frame["set"].tolist())

    @cached_property
    def correct(self) -> np.ndarray:
        return (self.truth != self.predicted).sum(axis=1) == 0

    @property
    def too_long(self) -> bool:
        """Whether there were questions, for weighing or on these rows, and none could be sent."""
        counts = [(each.questions, each.failures.get("too_long", 0)) for each in self.weighings]
        asked, refused = np.sum([self.frame[["questions", "too_long"]].sum(), *counts], axis=0)
        return 0 < asked == refused

    def predicting(self, labels: Sequence[list[Label]]) -> Self:
        """With other predictions. Those that change lose their confidence, and go to review."""
        frame = self.frame.assign(pred=pd.Series(labels, dtype=object))
        frame.loc[frame["pred"] != self.frame["pred"], ["confidence", "review"]] = np.nan, True
        return replace(self, frame=frame)

    def with_failures_wrong(self) -> Self:
        pairs = zip(self.frame["pred"], self.frame["failure"], strict=True)
        return self.predicting([[] if failure else labels for labels, failure in pairs])

    def by_min_max(self, model: Model, number: int, texts: list[str]) -> Self:
        """The paper's rule: predict each class whose score is in the upper half of its row's range.

        The scores are a classical or naive scorer's `margins`, and any other's probabilities.
        """
        scorer, values, labels = model.scorer.scorer, model.tasks[number].classes.values, []
        trained = np.flatnonzero(model.scorer.trained[number])
        margins = getattr(scorer, "margins", lambda batch: scorer.score(batch).probabilities)
        for batch in batches([texts[row] for row in self.frame["row"]]):
            scores = margins(batch)[number]
            above = scores > (scores.min(axis=1) + scores.max(axis=1))[:, None] / 2
            labels += [[values[c] for c in trained[row]] for row in above]
        return self.predicting(labels)


def pooled(parts: Sequence[Predictions]) -> Predictions:
    """All rows together, with the mean of what the models differ in."""
    if len(parts) == 1:
        return parts[0]
    return Predictions(
        parts[0].labels,
        pd.concat([part.frame for part in parts], ignore_index=True),
        float(np.mean([part.promised for part in parts])),
        pd.concat([part.classes for part in parts]).groupby(level=0).mean(),
        np.vstack([part.probabilities for part in parts]),
        next((part.sample for part in parts if part.sample), None),
        list({id(each): each for part in parts for each in part.weighings}.values()),
    )


def predict(
    run: Run, dataset: Dataset, rows: np.ndarray, labels: dict[str, TrueLabels], progress: Progress
) -> dict[str, Predictions]:
    """Classify `rows`. Each task keeps those that have its label, and is left out with none."""
    llm, parts = run.pipeline.llm, []
    size, name = (_CHUNK_ROWS_WITH_LLM, llm.name) if llm else (_CHUNK_ROWS, "the scorer alone")
    chunks = np.split(rows, range(size, len(rows), size))
    results = run.stream(dataset.take(chunk).texts for chunk in chunks)
    for result, chunk in zip(results, chunks, strict=True):
        parts.append([_of(run, result, n, chunk, own) for n, own in enumerate(labels.values())])
        progress(f"Testing {name}", min(len(parts) * size, len(rows)), len(rows))
    found = zip(labels, map(pooled, zip(*parts, strict=True)), strict=True)
    return {task: own for task, own in found if len(own.frame)}


def _of(run: Run, result: Result, number: int, rows: np.ndarray, labels: TrueLabels) -> Predictions:
    own, task, width = result.tasks[number], result.model.tasks[number], len(labels.classes)
    frame = pd.DataFrame({field: result.column(own, field) for field in FIELDS})
    frame["row"], frame["true"] = rows, [labels.rows[row] for row in rows]
    frame[_COSTS] = [_costs(run.pipeline.llm, exchanges) for exchanges in own.by_row()]
    columns, known = labels.classes.encode(task.classes.values), frame["true"].notna().to_numpy()
    classes = pd.DataFrame({"training_rows": np.bincount(columns, task.support, width)})
    classes["possible"] = np.bincount(columns, task.possible, width)
    frame["top"] = [[task.classes.values[c] for c in row] for row in own.likeliest(RECALL_AT[-1])]
    if task.tree and result.options.back_off:
        truth = task.encode([row and row[0] for row in frame["true"]])
        right = rungs_right(task.tree, own.predictions, truth)
        frame["answer_right"] = right[np.arange(len(rows)), own.rungs]
    probabilities = np.zeros((known.sum(), width if task.multi_label else 0), np.float32)
    if task.multi_label:
        probabilities[:, columns] = own.probabilities[known]
        stated = result.model.report["tasks"][task.name].get("labels") or []
        numbers = labels.classes.encode([each["label"] for each in stated])
        classes = classes.join(pd.DataFrame(stated, numbers, ["calibration_rows", "promised"]))
    else:
        frame["pred"] = [[label] for label in frame["pred"].tolist()]
    frame = frame[known].reset_index(drop=True)
    promised = task.calibration.coverage if task.calibration else np.nan
    sample = next(((q.question.prompt, reply) for q, reply in own.exchanges if q.fits), None)
    weighings = [each for name, each in run.pipeline.weighings.items() if name == task.name]
    return Predictions(labels, frame, promised, classes, probabilities, sample, weighings)


def _costs(llm: Any, exchanges: list[tuple[Any, Reply]]) -> list[float]:
    """What a row would cost if no reply were on record."""
    sent = [(q, reply) for q, reply in exchanges if reply.failure != "too_long"]
    return [
        sum(q.share for q, _ in exchanges),
        sum(q.share for q, reply in exchanges if reply.failure == "too_long"),
        sum(q.share * len(q.question.prompt) for q, _ in exchanges),
        sum(q.share * (r.prompt_tokens or llm.count_tokens(q.question.prompt)) for q, r in sent),
        sum(q.share * (r.reply_tokens or llm.count_tokens(r.text)) for q, r in sent),
    ]
