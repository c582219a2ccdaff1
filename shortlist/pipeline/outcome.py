"""What became of a batch of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shortlist.llm.backends.base import Reply
from shortlist.model.model import Model
from shortlist.model.task import Task, Truth
from shortlist.pipeline.prompter import Case
from shortlist.retrievers.strategies import ranked_members

FIELDS = ("pred", "confidence", "set", "source", "failure", "review")
DETAILS = ("reason", "set_probabilities", "scorer_pred", "reply", "shots")


@dataclass(frozen=True)
class TaskOutcome:
    """One task's arrays, each with a row for every text."""

    task: Task
    scored: np.ndarray  # the scorer's probabilities
    sets: np.ndarray
    probabilities: np.ndarray  # with the LLM's evidence
    predictions: np.ndarray
    confidence: np.ndarray
    from_llm: np.ndarray
    failures: np.ndarray  # "" where there is none
    reasons: np.ndarray  # for review; "" where there is none
    exchanges: list[tuple[Case, Reply]]

    def column(self, field: str, model: Model) -> Any:
        match field:
            case "pred":
                return self._labels(self.predictions, self.probabilities)
            case "scorer_pred":
                return self._labels(self.task.predict(self.scored), self.scored)
            case "confidence":
                return self.confidence.round(6)
            case "set":
                values = self.task.classes.values
                return [[values[c] for c in row] for row in ranked_members(self.scored, self.sets)]
            case "set_probabilities":
                members = zip(self.scored, ranked_members(self.scored, self.sets), strict=True)
                return [[round(p, 6) for p in scored[row].tolist()] for scored, row in members]
            case "source":
                return np.where(self.from_llm, "llm", "scorer")
            case "failure":
                return self.failures
            case "review":
                return self.reasons != ""
            case "reason":
                return self.reasons
            case "reply":
                return ["\n".join(reply.text for _, reply in row) for row in self.by_row()]
            case "shots":
                shots = [[s for case, _ in row for s, _ in case.shots] for row in self.by_row()]
                return [model.row_numbers[row].tolist() for row in shots]
        raise KeyError(field)

    def listed(self, field: str, model: Model) -> list[Any]:
        """The column as built-in values."""
        column = self.column(field, model)
        return column if isinstance(column, list) else column.tolist()

    def final_probabilities(self) -> np.ndarray:
        """Probabilities that agree with the decision; a blank text gets the classes' shares."""
        probabilities = self.task.reflecting(self.probabilities, self.predictions)
        rows = len(self.task.y) if self.task.multi_label else self.task.support.sum()
        probabilities[self.failures == "no_text"] = self.task.support / rows
        return probabilities

    def correct(self, truth: Truth) -> np.ndarray:
        return self.task.correct(self.predictions, truth) & (self.failures != "no_text")

    def by_row(self) -> list[list[tuple[Case, Reply]]]:
        rows: list[list[tuple[Case, Reply]]] = [[] for _ in self.sets]
        for case, reply in self.exchanges:
            rows[case.row].append((case, reply))
        return rows

    def _labels(self, predictions: np.ndarray, probabilities: np.ndarray) -> Any:
        labels = self.task.decode(predictions, probabilities)
        blank = np.flatnonzero(self.failures == "no_text")
        for row in blank:
            labels[row] = None
        # Left to infer, pandas would turn whole numbers into floats beside a blank or a fraction.
        one_type = len(set(map(type, self.task.classes.values))) == 1
        return labels if one_type and labels and not len(blank) else pd.Series(labels, dtype=object)


def to_frame(
    model: Model, outcomes: Sequence[TaskOutcome], fields: Sequence[str], prefixed: bool
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            f"{outcome.task.name}_{field}" if prefixed else field: outcome.column(field, model)
            for outcome in outcomes
            for field in fields
        },
        copy=False,
    )


def concatenate(parts: Sequence[TaskOutcome]) -> TaskOutcome:
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0] + [len(part.sets) for part in parts]).tolist()
    exchanges = [
        (case.at(start + case.row), reply)
        for start, part in zip(starts, parts, strict=False)
        for case, reply in part.exchanges
    ]
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, value in vars(parts[0]).items()
        if isinstance(value, np.ndarray)
    }
    return TaskOutcome(task=parts[0].task, exchanges=exchanges, **arrays)
