"""Questions for a multi-label task."""

from functools import cached_property
from typing import Any

import numpy as np

from shortlist.conformal.single import ranked_members
from shortlist.model.logistic import log_odds
from shortlist.model.model import Scored
from shortlist.model.multi import MultiLabelTask
from shortlist.model.task import CONFIDENT
from shortlist.pipeline.fusion import FINAL, Fusion
from shortlist.pipeline.prompter import Prompter, RowQuestion
from shortlist.prompting.parse import LabelMatcher
from shortlist.prompting.render import one_line
from shortlist.retrievers.shots import Shot
from shortlist.retrievers.strategies import (
    Queries,
    Selection,
    Strategy,
    ranked_selections,
)

MAX_LABELS_ASKED = 5
_NEGLIGIBLE = 0.05


class LabelPrompter(Prompter):
    """For each label, whether it applies."""

    task: MultiLabelTask
    _matcher = LabelMatcher(["yes", "no"])

    @cached_property
    def names(self) -> list[str]:
        return ["yes", "no"] * len(self.task.classes)

    def doubtful(self, probabilities: np.ndarray, sets: np.ndarray, fusion: Fusion) -> np.ndarray:
        lead = self._lead(probabilities)
        doubtful = (
            (lead < fusion.swing) & (probabilities > _NEGLIGIBLE) & (probabilities < CONFIDENT)
        )
        if self.task.calibration is not None:
            doubtful &= sets | (probabilities >= self.task.cuts)
        return self._closest(lead, doubtful, MAX_LABELS_ASKED)

    def everything(self, probabilities: np.ndarray, sets: np.ndarray) -> np.ndarray:
        lead = self._lead(probabilities)
        return self.doubtful(probabilities, sets, FINAL) | self._closest(lead, lead < np.inf, 1)

    def _lead(self, probabilities: np.ndarray) -> np.ndarray:
        lead = np.abs(log_odds(probabilities) - log_odds(self.task.cuts))
        if self.task.none is not None:
            lead[:, self.task.none] = np.inf  # it follows from the others
        return lead

    @staticmethod
    def _closest(lead: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
        order = np.argsort(np.where(among, lead, np.inf), axis=1, kind="stable")
        return among & (np.argsort(order, axis=1) < count)

    def select(self, queries: Queries, wanted: np.ndarray) -> list[tuple[int, Selection]]:
        labels = ranked_members(queries.probabilities, wanted)
        rows = [row for row, of_row in enumerate(labels) for _ in of_row]
        options = [part for of_row in labels for part in self.parts(of_row)]
        return list(zip(rows, ranked_selections(self._index, queries, rows, options), strict=True))

    def shots(self, scored: Scored, number: int) -> list[Shot]:
        probabilities = scored.probabilities[number]
        members = ranked_members(probabilities, scored.sets[number])[0]
        labels = Strategy().classes(probabilities[0], members, self.options)
        (best,) = self._index.best(scored.similarity, [0], [[2 * label for label in labels]])
        return [(row, option // 2) for row, option in best]

    def prior(self, probabilities: np.ndarray, asked: RowQuestion) -> np.ndarray:
        yes = probabilities[asked.row, asked.options[0] // 2]
        return np.array([yes, 1 - yes])

    def update(self, probabilities: np.ndarray, asked: RowQuestion, odds: np.ndarray) -> None:
        probabilities[asked.row, asked.options[0] // 2] = odds[0]

    def overrule(self, predictions: np.ndarray, asked: RowQuestion, pick: int) -> None:
        row, none = predictions[asked.row], self.task.none
        row[pick // 2] = pick % 2 == 0
        if none is not None:
            row[none] = row.sum() == row[none]

    def true_option(self, y: np.ndarray, row: int, options: list[int]) -> int | None:
        return 0 if y[row, options[0] // 2] else 1

    def parts(self, classes: list[int]) -> list[list[int]]:
        return [[2 * label, 2 * label + 1] for label in classes]

    @cached_property
    def _labels(self) -> LabelMatcher:
        values = self.task.classes.values
        return LabelMatcher([str(value) for value in values], [one_line(v) for v in values])

    def match(self, asked: RowQuestion, answers: list[str], listed: bool) -> int | None:
        alone = asked.share == 1 and not listed
        if alone and (answer := self._matcher.match(answers[0])) is not None:
            return asked.options[answer]
        named = [self._labels.match(answer) for answer in answers]
        if asked.options[0] // 2 in named:
            return asked.options[0]
        # Naming only other labels says no, but not where the question was about just this one.
        open_question = listed or (asked.share < 1 and set(named) != {None})
        return asked.options[1] if open_question else None

    def _about_label(self, options: list[int]) -> str:
        return str(self.task.classes.values[options[0] // 2])

    def _about(self, selection: Selection) -> dict[str, Any]:
        described = self.described([selection.classes[0] // 2])
        return {
            "label": self._about_label(selection.classes),
            "order": "",
            "descriptions": described,
        }
