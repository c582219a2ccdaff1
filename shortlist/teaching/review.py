"""A person's review of some texts: the queue, the answers, and the model that learns from them."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from typing import Any, Self

import numpy as np

from shortlist.data.corrections import NEW, spelt_as_known, spelt_as_typed, with_draws
from shortlist.data.dataset import Dataset, Origin
from shortlist.data.labels import Label, as_label
from shortlist.errors import ShortlistError
from shortlist.model.model import Model
from shortlist.model.task import Task
from shortlist.scorers.base import EmbeddingCache, Progress, no_progress
from shortlist.teaching.accuracy import FEWEST_ROWS, Accuracy, remaining_accuracy
from shortlist.teaching.background import BackgroundPlanner
from shortlist.teaching.decisions import Decision, DecisionLog, Labels
from shortlist.teaching.planning import Plan, RoundPlanner
from shortlist.teaching.queue import Answers, Queue
from shortlist.teaching.suggestions import Suggestion, suggest

ANSWERS_BETWEEN_ROUNDS = 10
_PLANNED_ROWS = 100


@dataclass(frozen=True)
class Card:
    """A row to ask about. A `blind` one was drawn at random, and has no suggestions."""

    row: int
    text: str
    blind: bool
    suggestions: dict[str, Suggestion]  # by task
    alike: list[int]  # unanswered rows that probably have the same labels


class Review:
    """Ask `next`, tell `answer`, and call `learn` now and then, from any thread.

    With a `log`, each decision is written there at once, and the same call resumes the review.
    `second_look` keeps the rows' order and draws none at random, for rows that are no fair sample.
    """

    def __init__(
        self,
        model: Model,
        texts: Sequence[str],
        log: str | PathLike[str] | None = None,
        second_look: bool = False,
        cache: EmbeddingCache | None = None,
    ) -> None:
        self.model, self.texts, self.log = model, texts, DecisionLog(log)
        self.queue = Queue(model, texts, self.log, second_look)
        self.lock, self._learning = threading.RLock(), threading.Lock()
        self.planner = RoundPlanner(model, self.queue, cache)
        self._plan: Plan | None = None
        self._suggestions: dict[int, dict[str, Suggestion]] = {}
        self._predictions: dict[int, Labels] = {}  # for the random rows
        # For a row that was shown: the random rows passed over before it, and those like it.
        self._hidden: dict[int, tuple[list[int], list[int]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.log.close()

    def next(self, wait: bool = True) -> Card | None:
        """None once no row is left or, without `wait`, until `learn` has planned more."""
        while wait and self.waiting:
            self.learn()
        with self.lock:
            for row, passed in self._upcoming(1):
                card = self.card(row)
                self._hidden[row] = passed, self._alike(row, random=True)
                return card
        return None

    def batch(self, count: int) -> list[Card]:
        """The next rows, for someone who answers them all before the model learns again."""
        planned = count + min(count + 10, len(self.queue.random))
        while not self._plan or not (self._plan.last or len(self._upcoming(count)) == count):
            self._round(self.planner, planned, page=False)
            planned *= 2
        return [self.card(row) for row, _ in self._upcoming(count)]

    def card(self, row: int) -> Card:
        """Any row, such as one whose answer is to be changed."""
        text = self.texts[row := self._first(row)]
        if row in self.queue.is_random:
            return Card(row, text, True, {}, [])
        suggestions = self._suggestions.get(row) or suggest(self.model, [text], words=False)[0]
        return Card(row, text, False, suggestions, self._alike(row, random=False))

    def decision(self, row: int) -> Decision | None:
        """The one in force. A random row hides an answer that was not given blind."""
        own = self.queue.decision(row := self._first(row))
        return own if own and (own.blind or row not in self.queue.is_random) else None

    def adopt(self, rows: Dataset, draws: Sequence[int | None]) -> None:
        """Take over whole answers that were typed elsewhere, unless the log has had its say."""
        decided = {self.queue.row(text) for own in self.log.made for text in own.texts}
        rows = spelt_as_known(rows, self.model.training_rows(), typed=True)
        for text, draw, *cells in zip(rows.texts, draws, *rows.labels.values(), strict=True):
            if self.queue.row(text) not in decided and text and None not in cells:
                labels = {
                    task.name: self._announced(task, cell if task.multi_label else [cell])
                    for task, cell in zip(self.model.tasks, cells, strict=True)
                }
                self.log.add([text], self._checked(labels), blind=bool(draw))

    def answer(self, row: int, labels: Any, alike: Sequence[int] = ()) -> Decision:
        """`labels` is a label, a list for multi-label, or a dict of those by task.

        Write `new: NAME` to add a class. The `alike` rows get the same answer.
        """
        with self.lock:
            return self._decide(self._first(row), self._checked(labels), alike)

    def skip(self, row: int) -> Decision:
        with self.lock:
            return self._decide(self._first(row), None, ())

    def undo(self, number: int | None = None) -> Decision | None:
        """Take back the decision with this number, by default the latest."""
        with self.lock:
            undone = self.log.standing.get(number or next(reversed(self.log.standing), 0))
            self.log.undo(undone.number if undone else 0)
            return undone

    @property
    def waiting(self) -> bool:
        """No row can be shown until the model has learnt."""
        with self.lock:
            return not self._upcoming(1) and not self._all_planned()

    @property
    def due(self) -> bool:
        """It is time to learn."""
        with self.lock:
            if not self._plan:
                return True
            chosen, learnt = self.queue.answers().chosen, self._plan.answers.chosen
            changes = sum(chosen.get(row) != learnt.get(row) for row in chosen.keys() | learnt)
            few_left = len(self._upcoming(ANSWERS_BETWEEN_ROUNDS)) < ANSWERS_BETWEEN_ROUNDS
            unmeasured = len(self._counted(self.queue.answers())) >= FEWEST_ROWS
            return (
                changes >= ANSWERS_BETWEEN_ROUNDS
                or (few_left and not self._all_planned())
                or (unmeasured and not self._predictions)
            )

    def learn(self, quick: bool = False, planner: BackgroundPlanner | None = None) -> None:
        """Learn from the chosen rows' answers, and reorder the queue.

        `quick` finds no telling words or similar rows, and does not renew the accuracy.
        """
        self._round(planner or self.planner, _PLANNED_ROWS, page=not quick)

    def accuracy(self) -> dict[str, Accuracy | None]:
        """By task: the share of the unanswered texts that the model labels rightly, as last learnt.

        Random rows that the queue never wanted are a uniform draw from all rows that it never
        wanted. Only they are counted, since the doubtful rows have left the rest.
        """
        with self.lock:
            answers, predictions = self.queue.answers(), self._predictions
        if not predictions:
            return {task.name: None for task in self.model.tasks}
        drawn, unsure = self._counted(answers), len(answers.skipped - answers.wanted)
        remaining = len(self.queue.rows) - len(answers.wanted | answers.drawn.keys()) - unsure
        unknown, found = len(answers.wanted - answers.labels.keys()), {}
        for name in (task.name for task in self.model.tasks):
            right = sum(set(answers.drawn[r][name]) == set(predictions[r][name]) for r in drawn)
            found[name] = remaining_accuracy(right, len(drawn) - right, unsure, remaining, unknown)
        return found

    def corrections(self) -> Dataset:
        """All answers, for `fit(corrections=...)`, where the random rows calibrate."""
        with self.lock:
            labels, draws = dict(sorted(self.queue.answers().labels.items())), self.queue.draws()
        return with_draws(self._dataset(labels), [draws.get(row) for row in labels])

    def taught(self, progress: Progress = no_progress) -> Model:
        """The model after `teach` on these texts and all answers. The random rows calibrate."""
        with self.lock:
            answers, corrections = self.queue.answers(), self.corrections()
        return self.planner.taught(answers, corrections, progress)

    def new_classes(self, task: Task) -> list[Label]:
        given = (label for own in self.queue.answers().labels.values() for label in own[task.name])
        return [label for label in dict.fromkeys(given) if task.classes.number(label) < 0]

    def as_typed(self, task: Task, labels: list[Label]) -> str:
        """As a person would write them in `L_checked`."""
        names = list(map(str, self._announced(task, labels)))
        return json.dumps(names, ensure_ascii=False) if task.multi_label else names[0]

    def _round(self, planner: RoundPlanner | BackgroundPlanner, count: int, page: bool) -> None:
        with self._learning:
            with self.lock:
                answers = self.queue.answers()
            known = self.queue.earlier.chosen
            new = {row: own for row, own in sorted(answers.chosen.items()) if own != known.get(row)}
            plan = planner.plan(answers, self._dataset(new), count, page)
            with self.lock:
                self._plan = plan
                self._suggestions |= plan.suggestions
            if page and len(self._counted(answers)) >= FEWEST_ROWS:
                self._predictions = planner.predictions()

    def _counted(self, answers: Answers) -> set[int]:
        """The queue cannot want the random rows that the model holds, so they would bias it."""
        return answers.drawn.keys() - answers.wanted - self.queue.earlier.drawn.keys()

    def _upcoming(self, count: int) -> list[tuple[int, list[int]]]:
        rows = self._plan.rows if self._plan else []
        return list(islice(self.queue.upcoming(rows, self._all_planned()), count))

    def _all_planned(self) -> bool:
        """An undo can bring back a row that the last plan left out."""
        if not self._plan or not self._plan.last:
            return False
        return self._plan.answers.wanted <= self.queue.answers().wanted

    def _alike(self, row: int, random: bool) -> list[int]:
        wanted, is_random = self.queue.answers().wanted, self.queue.is_random
        rows = self._plan.alike.get(row, []) if self._plan else []
        return [own for own in rows if own not in wanted and (own in is_random) == random]

    def _decide(self, row: int, labels: Labels | None, alike: Sequence[int]) -> Decision:
        blind = row in self.queue.is_random
        others = [
            own
            for own in dict.fromkeys(map(self._first, alike))
            if own != row and own not in self.queue.is_random and not self.queue.decision(own)
        ]
        passed, similar = self._hidden.get(row, ([], []))
        return self.log.add(
            [self.texts[own] for own in (row, *others)],
            labels,
            blind=blind,
            passed_over=[self.texts[own] for own in passed + (similar if others else [])],
        )

    def _first(self, row: int) -> int:
        if not 0 <= row < len(self.texts) or not self.texts[row]:
            raise ShortlistError(f"There is no text in row {row} of these {len(self.texts):,}.")
        return self.queue.row_of[self.queue.keys[row]]

    def _checked(self, labels: Any) -> Labels:
        tasks = self.model.tasks
        given = labels if isinstance(labels, Mapping) else {tasks[0].name: labels}
        checked = {}
        for task in tasks:
            cell = given.get(task.name)
            own = [as_label(v) for v in (cell if isinstance(cell, list | tuple | set) else [cell])]
            if None in own or (len(own) != 1 and not task.multi_label):
                raise ShortlistError(f"Give {task.name!r} a label, not {cell!r}; or skip the row.")
            if not own and (none := getattr(task, "none", None)) is not None:
                own = [task.classes.values[none]]
            checked[task.name] = list(dict.fromkeys(self._spelt(task, label) for label in own))
        return checked

    def _spelt(self, task: Task, label: Any) -> Label:
        if (number := task.classes.number(label)) >= 0:
            return task.classes.values[number]
        return spelt_as_typed(label, [*task.classes.values, *self.new_classes(task)], task.name)

    def _dataset(self, labels: dict[int, Labels]) -> Dataset:
        def cell(task: Task, own: Labels) -> Any:
            announced = self._announced(task, own[task.name])
            return announced if task.multi_label else announced[0]

        return replace(
            self.model.calibration_rows,
            texts=[self.texts[row] for row in labels],
            labels={t.name: [cell(t, own) for own in labels.values()] for t in self.model.tasks},
            ids=np.array(list(labels), dtype=np.int64) + 1,
            origins=np.full(len(labels), Origin.CORRECTION, dtype=np.int8),
            dates=None,
        )

    def _announced(self, task: Task, labels: list[Label]) -> list[Label]:
        def is_new(label: Label) -> bool:
            return task.classes.number(label) < 0 and not str(label).startswith(NEW)

        return [f"{NEW} {own}" if is_new(own) else own for own in labels]
