"""With no labelled rows to weigh an LLM on, it must agree with the scorer's surest rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from shortlist.llm.backends.base import Reply
from shortlist.model.model import batches
from shortlist.model.task import Task
from shortlist.pipeline.asking import Asker
from shortlist.pipeline.prompter import RowQuestion
from shortlist.pipeline.weighing import Answered, Parts, Weighing

SCREENING_CALLS = 24  # for each task
FEWEST_CALLS = 8
SCREENED_TEXTS = 2_048  # the surest are sought among a job's first texts
_SURE_SHARE = 0.25
_ROWS_A_CLASS = 2  # before any class has more, so that no one mistake of the scorer's decides
_MOST_LUCK = 0.02
_PICK_WEIGHT = 0.8  # a pick overrules the scorer wherever that is less sure than this


class _Surest(NamedTuple):
    rows: np.ndarray
    wanted: np.ndarray  # what to ask about each
    answers: np.ndarray  # the scorer's
    confidence: float  # its mean probability for them


class Screener:
    """Has the methods of a `Weigher`. Too few `texts` are made up with the model's, and names."""

    doing, rows_used = "Screening", "on the scorer's surest rows"

    def __init__(
        self, asker: Asker, unit: list[int], texts: Sequence[str], calls: int = SCREENING_CALLS
    ) -> None:
        self._asker, model = asker, asker.model
        own = dict.fromkeys(filter(None, texts[:SCREENED_TEXTS]))
        if len(own) < FEWEST_CALLS:
            names = (str(name) for n in unit for name in model.tasks[n].classes.values)
            own |= dict.fromkeys(islice(chain(model.texts, names), SCREENED_TEXTS))
        self._texts = list(own)
        scores = [model.scorer.score(part).probabilities for part in batches(self._texts)]
        calls = min(calls, max(FEWEST_CALLS, int(_SURE_SHARE * len(own))))
        self._sure = {
            number: _surest(model.tasks[number], np.vstack([s[number] for s in scores]), calls)
            for number in unit
        }
        self.most_calls = sum(len(sure.rows) for sure in self._sure.values())

    def questions(self, offline: bool = False) -> Iterator[Parts]:
        """One part a call. A question's `row` is its place among its task's surest rows."""
        for number, (rows, wanted, _, _) in self._sure.items():
            scored = self._asker.model.score([self._texts[row] for row in rows], look_up=False)
            queries = self._asker.prompters[number].queries(
                scored.texts, scored.probabilities[number], scored.sets[number], scored.similarity
            )
            for asked in self._asker.write({number: queries}, {number: wanted}, offline)[number]:
                if wanted.ndim == 1 or wanted[asked.row, asked.options[0] // 2]:
                    yield [(number, asked)]

    def weigh(self, ask: Callable[[list[RowQuestion]], Sequence[Reply]]) -> dict[int, Weighing]:
        calls = [part for (part,) in self.questions()]
        answered: dict[int, Answered] = {number: [] for number in self._sure}
        for (number, asked), reply in zip(calls, ask([asked for _, asked in calls]), strict=True):
            answered[number].append((asked, self._asker.prompters[number].read(asked, reply)))
        return {number: self._verdict(number, own) for number, own in answered.items()}

    def _verdict(self, number: int, answered: Answered) -> Weighing:
        expected, agreed = self._sure[number].answers, 0
        for asked, answer in answered:
            place = self._asker.prompters[number].true_option(expected, asked.row, asked.options)
            agreed += place is not None and answer.pick == asked.options[place]
        count = len(answered)
        chance = float(np.mean([1 / len(asked.options) for asked, _ in answered] or [1]))
        # Two or three class names are too few for a test, and then all must agree.
        no_luck = agreed == count or bdtrc(agreed - 1, count, chance) <= _MOST_LUCK
        # Even a perfect LLM agrees only where the scorer is right, so half of that is asked for.
        passed = no_luck and agreed >= count * (chance + self._sure[number].confidence) / 2 > 0
        return Weighing(
            _PICK_WEIGHT if passed else 0.0,
            questions=count,
            failures=dict(Counter(answer.failure for _, answer in answered if answer.failure)),
            rule="pick",
            agreed=agreed,
        )


def _surest(task: Task, probabilities: np.ndarray, count: int) -> _Surest:
    if not task.multi_label:
        rows = _varied(probabilities, count)
        own, wanted = probabilities[rows], np.ones(len(rows), dtype=bool)
        return _Surest(rows, wanted, own.argmax(axis=1), float(own.max(axis=1).mean()))
    # Half are the surest of "yes" and half of "no", so that neither reply passes alone.
    askable = np.arange(len(task.classes)) != getattr(task, "none", None)
    yes, no = (np.where(askable, own, -1) for own in (probabilities, 1 - probabilities))
    first, second = _varied(yes, count // 2), _varied(no, count // 2)
    own = np.vstack([yes[first], no[second]])
    wanted = own.argmax(axis=1)[:, None] == np.arange(len(task.classes))
    answers = wanted & (np.arange(len(own)) < len(first))[:, None]
    return _Surest(np.append(first, second), wanted, answers, float(own.max(axis=1).mean()))


def _varied(probabilities: np.ndarray, count: int) -> np.ndarray:
    """Among the surer half, the surest of many classes."""
    rows = np.argsort(-probabilities.max(axis=1), kind="stable")
    rows = rows[: max(count, len(rows) // 2)]
    classes = pd.Series(probabilities[rows].argmax(axis=1))
    turns = classes.groupby(classes).cumcount().to_numpy() // _ROWS_A_CLASS
    return rows[np.argsort(turns, kind="stable")[:count]]
