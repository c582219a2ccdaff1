"""What became of some texts. Every output row is built here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shortlist.conformal.single import ranked_members
from shortlist.model.model import Model
from shortlist.model.task import Task
from shortlist.options import PromptOptions
from shortlist.pipeline.deciding import Exchange, TaskResult
from shortlist.pipeline.summary import Summary, Tally

__all__ = ["DETAILS", "FIELDS", "ROW", "Result", "TaskResult", "fields_of", "file_fields"]

FIELDS = ("pred", "confidence", "set", "source", "failure", "review")
ROW = (*FIELDS, "code", "answer", "top")  # the last three only where `fields_of` keeps them
DETAILS = ("reason", "set_probabilities", "scorer_pred", "reply", "shots")
CHECKED = "checked"
_CLASSES_EXPLAINED = 5


def file_fields(details: bool = False, evidence: bool = False) -> list[str]:
    """Those of an output file."""
    return [*ROW, *(DETAILS if details else ["reason"]), *["evidence"] * evidence, CHECKED]


def fields_of(task: Task, options: PromptOptions, fields: Sequence[str]) -> list[str]:
    """Those of `fields` that this task has."""
    has = {"code": task.codes, "answer": options.back_off and task.tree, "top": options.top}
    return [field for field in fields if has.get(field, True)]


@dataclass(frozen=True)
class Result:
    model: Model
    options: PromptOptions
    texts: Sequence[str]
    tasks: list[TaskResult]
    tally: Tally
    summary: Callable[[], Summary]  # of the whole run so far

    def frame(self, fields: Sequence[str] = ROW, prefixed: bool | None = None) -> pd.DataFrame:
        """A row for each text. By default, names start with the task's where there are several."""
        return pd.DataFrame(self._columns(fields, prefixed), copy=False)

    def records(
        self, fields: Sequence[str] = ROW, prefixed: bool | None = None
    ) -> list[dict[str, Any]]:
        """The same rows as plain JSON values."""
        columns = {name: _listed(own) for name, own in self._columns(fields, prefixed).items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def explained(self, own: TaskResult, evidence: bool) -> dict[str, Any]:
        """The first text's fields for one task, with its likeliest classes and the replies."""
        fields, scored = (
            fields_of(own.task, self.options, [*ROW, "reason", "scorer_pred"]),
            own.scored[0],
        )
        shown = np.argsort(-scored, kind="stable")[: max(_CLASSES_EXPLAINED, own.sets[0].sum())]
        fields += ["evidence", "evidence_spans"] if evidence else []
        return {field: _listed(self.column(own, field))[0] for field in fields} | {
            "probabilities": [[own.task.classes.values[n], float(scored[n])] for n in shown],
            "replies": _replies(own.by_row()[0]),
        }

    def column(self, own: TaskResult, field: str) -> Any:
        match field:
            case "pred":
                return _labels(own, own.predictions, own.probabilities)
            case "scorer_pred":
                return _labels(own, own.task.predict(own.scored), own.scored)
            case "code":
                code, labels = own.task.codes.get, self.column(own, "pred")
                codes = [list(map(code, n)) if isinstance(n, list) else code(n) for n in labels]
                return pd.Series(codes, dtype=object)
            case "answer":
                return _answers(own)
            case "top":
                values = own.task.classes.values
                return [[values[c] for c in row] for row in own.likeliest(self.options.top or 0)]
            case "confidence":
                return own.confidence.round(6)
            case "set":
                values = own.task.classes.values
                return [[values[c] for c in row] for row in ranked_members(own.scored, own.sets)]
            case "set_probabilities":
                members = zip(own.scored, ranked_members(own.scored, own.sets), strict=True)
                return [[round(p, 6) for p in scored[row].tolist()] for scored, row in members]
            case "source":
                return np.select([own.known, own.from_llm], ["person", "llm"], "scorer")
            case "failure":
                return own.failures
            case "review":
                return own.reasons != ""
            case "reason":
                return own.reasons
            case "reply":
                return ["\n".join(_replies(row)) for row in own.by_row()]
            case "shots":
                shots = [[s for asked, _ in row for s, _ in asked.shots] for row in own.by_row()]
                return [self.model.row_numbers[row].tolist() for row in shots]
            case "evidence_spans":
                return self._spans(own)
            case "evidence":
                pairs = list(zip(self.texts, self._spans(own), strict=True))
                without = sum(bool(text) and not spans for text, spans in pairs)
                self.tally[own.task.name, "counts"].update(no_evidence=without, evidence_sought=1)
                return [[text[start:end] for start, end in spans] for text, spans in pairs]
            case "checked":
                return [""] * len(self.texts)
        raise KeyError(field)

    def _columns(self, fields: Sequence[str], prefixed: bool | None) -> dict[str, Any]:
        prefixed = len(self.tasks) > 1 if prefixed is None else prefixed
        return {
            f"{own.task.name}_{field}" if prefixed else field: self.column(own, field)
            for own in self.tasks
            for field in fields_of(own.task, self.options, fields)
        }

    def _spans(self, own: TaskResult) -> list[list[tuple[int, int]]]:
        """For each text, where the words stand that point to any of its predicted labels."""
        evidence = self.model.evidence[
            [task.name for task in self.model.tasks].index(own.task.name)
        ]
        rows, classes = (n.tolist() for n in np.nonzero(own.task.indicator(own.predictions)))
        spans: list[set[tuple[int, int]]] = [set() for _ in self.texts]
        found = evidence.spans([self.texts[row] for row in rows], classes)
        for row, of_label in zip(rows, found, strict=True):
            spans[row].update(of_label)
        return [sorted(of_row) for of_row in spans]


def _labels(own: TaskResult, predictions: np.ndarray, probabilities: np.ndarray) -> Any:
    labels = own.task.decode(predictions, probabilities)
    blank = np.flatnonzero(own.failures == "no_text")
    for row in blank:
        labels[row] = None
    # Left to infer, pandas would turn whole numbers into floats beside a blank or a fraction.
    one_type = len(set(map(type, own.task.classes.values))) == 1
    return labels if one_type and labels and not len(blank) else pd.Series(labels, dtype=object)


def _replies(exchanges: list[Exchange]) -> list[str]:
    """One for each question, however many parts it has."""
    return list({id(asked.question): reply.text for asked, reply in exchanges}.values())


def _answers(own: TaskResult) -> pd.Series:
    tree, labels = own.task.tree, own.task.classes.values
    assert tree is not None
    answers = [
        None if rung < 0 else tree.nodes[tree.paths[n, rung - 1]] if rung else labels[n]
        for n, rung in zip(own.predictions.tolist(), own.rungs.tolist(), strict=True)
    ]
    return pd.Series(answers, dtype=object)


def _listed(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return [None if math.isnan(value) else value for value in column.tolist()]
    return column if isinstance(column, list) else column.tolist()
