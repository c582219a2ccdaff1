"""Questions for a single-label task."""

from functools import cached_property
from typing import Any

import numpy as np

from shortlist.model.model import Scored
from shortlist.model.task import CONFIDENT
from shortlist.pipeline.fusion import Fusion
from shortlist.pipeline.prompter import Prompter, RowQuestion
from shortlist.prompting.parse import LabelMatcher
from shortlist.prompting.render import one_line
from shortlist.retrievers.shots import Shot
from shortlist.retrievers.strategies import (
    Queries,
    Selection,
)


class ClassPrompter(Prompter):
    """Asks which class a row has."""

    @cached_property
    def names(self) -> list[str]:
        return [one_line(value) for value in self.task.classes.values]

    @cached_property
    def _matcher(self) -> LabelMatcher:
        return LabelMatcher([str(value) for value in self.task.classes.values], self.names)

    def doubtful(self, probabilities: np.ndarray, sets: np.ndarray, fusion: Fusion) -> np.ndarray:
        if self.task.calibration is None:
            doubtful = probabilities.max(axis=1) < CONFIDENT
        else:
            doubtful = sets.sum(axis=1) != 1
        return doubtful & fusion.could_change(probabilities)

    def everything(self, probabilities: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return np.ones(len(sets), dtype=bool)

    def select(self, queries: Queries, wanted: np.ndarray) -> list[tuple[int, Selection]]:
        rows = np.flatnonzero(wanted).tolist()
        selections = self._strategy.select(self._index, queries, rows, self.options)
        return list(zip(rows, selections, strict=True))

    def shots(self, scored: Scored, number: int) -> list[Shot]:
        probabilities, sets = scored.probabilities[number], scored.sets[number]
        queries = self.queries(scored.texts, probabilities, sets, scored.similarity)
        return self._strategy.select(self._index, queries, [0], self.options)[0].shots

    def prior(self, probabilities: np.ndarray, asked: RowQuestion) -> np.ndarray:
        return probabilities[asked.row, asked.options]

    def update(self, probabilities: np.ndarray, asked: RowQuestion, odds: np.ndarray) -> None:
        probabilities[asked.row, asked.options] = odds * self.prior(probabilities, asked).sum()

    def overrule(self, predictions: np.ndarray, asked: RowQuestion, pick: int) -> None:
        predictions[asked.row] = pick

    def true_option(self, y: np.ndarray, row: int, options: list[int]) -> int | None:
        return options.index(y[row]) if y[row] in options else None

    def parts(self, classes: list[int]) -> list[list[int]]:
        return [classes]

    def match(self, asked: RowQuestion, answers: list[str], listed: bool) -> int | None:
        picks = [pick for pick in map(self._matcher.match, answers) if pick is not None]
        picks = [pick for pick in picks if pick in asked.options] or picks
        return picks[0] if len(set(picks)) == 1 else None

    def _about(self, selection: Selection) -> dict[str, Any]:
        order = self.options.shot_order if selection.ranked else ""
        return {"label": "", "order": order, "descriptions": self.described(selection.classes)}
