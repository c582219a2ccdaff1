"""The columns that a job adds to its input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shortlist.errors import ShortlistError
from shortlist.jobs.corrections import CHECKED
from shortlist.jobs.tables import Table
from shortlist.jobs.tables.header import fold
from shortlist.model.model import Model
from shortlist.model.task import Task
from shortlist.pipeline.outcome import DETAILS, FIELDS, TaskOutcome
from shortlist.pipeline.tally import Tally

if TYPE_CHECKING:
    from shortlist.evidence import Evidence, Span


def fit_evidence(model: Model, task: Task) -> "Evidence":
    from shortlist.evidence import Evidence

    return Evidence.fit(model.texts, task.y, len(task.classes))


def evidence_spans(
    evidence: "Evidence", texts: Sequence[str], predicted: np.ndarray
) -> list[list["Span"]]:
    """For each text, the spans that point to any of its labels. `predicted` is (texts, classes)."""
    rows, classes = (numbers.tolist() for numbers in np.nonzero(predicted))
    spans: list[set[Span]] = [set() for _ in texts]
    for row, found in zip(rows, evidence.spans([texts[r] for r in rows], classes), strict=True):
        spans[row].update(found)
    return [sorted(found) for found in spans]


@dataclass(frozen=True)
class Columns:
    """Which columns each task gets. `evidence` has an item a task, if that column is wanted."""

    details: bool = False
    evidence: Sequence["Evidence"] = ()

    def frame(
        self, model: Model, texts: Sequence[str], outcomes: Sequence[TaskOutcome], tally: Tally
    ) -> pd.DataFrame:
        """The columns for one chunk. Texts with no evidence are counted in `tally`."""
        columns: dict[str, Any] = {}
        for number, outcome in enumerate(outcomes):
            task = outcome.task
            for field in added_fields(self.details, bool(self.evidence)):
                values: Any
                if field == CHECKED:
                    values = [""] * len(texts)
                elif field == "evidence":
                    predicted = task.indicator(outcome.predictions)
                    spans = evidence_spans(self.evidence[number], texts, predicted)
                    pairs = list(zip(texts, spans, strict=True))
                    values = [[text[start:end] for start, end in found] for text, found in pairs]
                    without = sum(bool(text) and not found for text, found in pairs)
                    tally[task.name, "counts"]["no_evidence"] += without
                else:
                    values = outcome.column(field, model)
                columns[f"{task.name}_{field}"] = values
        return pd.DataFrame(columns)


def added_fields(details: bool, evidence: bool) -> list[str]:
    fields = [*FIELDS, "reason", *(DETAILS if details else ()), *["evidence"] * evidence, CHECKED]
    return list(dict.fromkeys(fields))


def refuse_clashes(table: Table, model: Model, fields: Sequence[str]) -> None:
    added = [f"{task.name}_{field}" for task in model.tasks for field in fields]
    own = set(map(fold, added))
    if clashes := [name for name in table.columns if fold(name) in own]:
        raise ShortlistError(
            f"{table.name} already has columns that the output adds: "
            f"{', '.join(map(repr, clashes))}. Rename or remove them, or classify the file that "
            "this one was made from."
        )
    if twice := [name for name, count in Counter(added).items() if count > 1]:
        raise ShortlistError(
            f"Two tasks would both write the column {twice[0]!r}. Leave out --details."
        )
