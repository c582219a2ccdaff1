"""Questions for a multi-label task."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from shortlist.model.logistic import log_odds
from shortlist.model.multi import MultiLabelTask
from shortlist.model.task import CONFIDENT
from shortlist.pipeline.prompter import Case, Prompter
from shortlist.prompting.parse import LabelMatcher
from shortlist.retrievers.strategies import (
    Queries,
    Selection,
    ranked_members,
    ranked_selections,
)

MAX_LABELS_ASKED = 5
_NEGLIGIBLE = 0.05


class LabelPrompter(Prompter):
    """Asks, one label at a time, whether it applies."""

    task: MultiLabelTask
    _matcher = LabelMatcher(["yes", "no"])

    @cached_property
    def names(self) -> list[str]:
        return ["yes", "no"] * len(self.task.classes)

    def doubtful(self, probabilities: np.ndarray, sets: np.ndarray, reach: float) -> np.ndarray:
        lead = self._lead(probabilities)
        doubtful = (lead < reach) & (probabilities > _NEGLIGIBLE) & (probabilities < CONFIDENT)
        if self.task.calibration is not None:
            doubtful &= sets | (probabilities >= self.task.cuts)
        return self._closest(lead, doubtful, MAX_LABELS_ASKED)

    def everything(self, probabilities: np.ndarray, sets: np.ndarray) -> np.ndarray:
        lead = self._lead(probabilities)
        return self.doubtful(probabilities, sets, math.inf) | self._closest(lead, lead < np.inf, 1)

    def _lead(self, probabilities: np.ndarray) -> np.ndarray:
        lead = np.abs(log_odds(probabilities) - log_odds(self.task.cuts))
        if self.task.none is not None:
            lead[:, self.task.none] = np.inf  # it follows from the others
        return lead

    @staticmethod
    def _closest(lead: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
        order = np.argsort(np.where(among, lead, np.inf), axis=1, kind="stable")
        return among & (np.argsort(order, axis=1) < count)

    def select(self, queries: Queries, asked: np.ndarray) -> list[tuple[int, Selection]]:
        labels = ranked_members(queries.probabilities, asked)
        rows = [row for row, of_row in enumerate(labels) for _ in of_row]
        options = [[2 * label, 2 * label + 1] for of_row in labels for label in of_row]
        return list(zip(rows, ranked_selections(self._index, queries, rows, options), strict=True))

    def prior(self, probabilities: np.ndarray, case: Case) -> np.ndarray:
        yes = probabilities[case.row, case.options[0] // 2]
        return np.array([yes, 1 - yes])

    def update(self, probabilities: np.ndarray, case: Case, odds: np.ndarray) -> None:
        probabilities[case.row, case.options[0] // 2] = odds[0]

    def overrule(self, predictions: np.ndarray, case: Case, pick: int) -> None:
        row, none = predictions[case.row], self.task.none
        row[pick // 2] = pick % 2 == 0
        if none is not None:
            row[none] = row.sum() == row[none]

    def true_option(self, y: np.ndarray, row: int, options: list[int]) -> int | None:
        return 0 if y[row, options[0] // 2] else 1

    def match(self, case: Case, text: str) -> int | None:
        answer = self._matcher.match(text)
        if answer is None:
            name = self._about_label(case.options)
            answer = LabelMatcher([name]).match(text)  # naming the label says yes
        return None if answer is None else case.options[answer]

    def _about_label(self, options: list[int]) -> str:
        return str(self.task.classes.values[options[0] // 2])

    def _about(self, selection: Selection) -> dict[str, Any]:
        described = self._described([selection.classes[0] // 2])
        return {
            "label": self._about_label(selection.classes),
            "order": "",
            "descriptions": described,
        }
