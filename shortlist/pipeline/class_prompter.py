"""Questions for a single-label task."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from shortlist.model.task import CONFIDENT
from shortlist.pipeline.prompter import Case, Prompter
from shortlist.prompting.parse import LabelMatcher
from shortlist.prompting.render import one_line
from shortlist.retrievers.strategies import (
    Queries,
    Selection,
    select,
)


class ClassPrompter(Prompter):
    """Asks which class a row has."""

    @cached_property
    def names(self) -> list[str]:
        return [one_line(value) for value in self.task.classes.values]

    @cached_property
    def _matcher(self) -> LabelMatcher:
        return LabelMatcher([str(value) for value in self.task.classes.values], self.names)

    def doubtful(self, probabilities: np.ndarray, sets: np.ndarray, reach: float) -> np.ndarray:
        if self.task.calibration is None:
            doubtful = probabilities.max(axis=1) < CONFIDENT
        else:
            doubtful = sets.sum(axis=1) != 1
        if reach == math.inf:
            return doubtful
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        return doubtful & (second > first * math.exp(-reach))

    def everything(self, probabilities: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return np.ones(len(sets), dtype=bool)

    def select(self, queries: Queries, asked: np.ndarray) -> list[tuple[int, Selection]]:
        rows = np.flatnonzero(asked).tolist()
        return list(zip(rows, select(self._index, queries, rows, self._settings), strict=True))

    def prior(self, probabilities: np.ndarray, case: Case) -> np.ndarray:
        return probabilities[case.row, case.options]

    def update(self, probabilities: np.ndarray, case: Case, odds: np.ndarray) -> None:
        probabilities[case.row, case.options] = odds * self.prior(probabilities, case).sum()

    def overrule(self, predictions: np.ndarray, case: Case, pick: int) -> None:
        predictions[case.row] = pick

    def true_option(self, y: np.ndarray, row: int, options: list[int]) -> int | None:
        return options.index(y[row]) if y[row] in options else None

    def match(self, case: Case, text: str) -> int | None:
        return self._matcher.match(text)

    def _about(self, selection: Selection) -> dict[str, Any]:
        order = self._settings.shot_order if selection.ranked else ""
        return {"label": "", "order": order, "descriptions": self._described(selection.classes)}
