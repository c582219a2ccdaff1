"""One question a row: its nearest examples, and then each doubtful task's candidates by name."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.conformal.single import ranked_members
from shortlist.errors import ShortlistError, option_name
from shortlist.llm.backends.base import Field, Question
from shortlist.model.model import Model
from shortlist.model.task import CONFIDENT
from shortlist.options import PromptOptions
from shortlist.pipeline.asking import Asker, rows_of
from shortlist.pipeline.fusion import FINAL, Fusion
from shortlist.pipeline.prompter import RowQuestion
from shortlist.prompting.render import Example, PromptTemplate, one_line
from shortlist.retrievers.excerpts import query_texts
from shortlist.retrievers.strategies import Queries

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

_SHOTS = 4
_NEAREST_SEARCHED = 16
_MASS = 0.985  # of the probability, which the candidates hold unless there would be too many
_FEWEST_CANDIDATES, _CAPS = 3, (10, 25)
_DESCRIPTION_CHARS, _ALL_DESCRIPTIONS_CHARS = 200, 1_200


class CompactAsker(Asker):
    looks = ((50, -1.0, 6.0), (100, -0.5, 4.0), (150, 0.25, 4.0), (200, 1.7, 1.7))

    def __init__(self, model: Model, options: PromptOptions, llm: "LLM | None") -> None:
        super().__init__(model, options, llm)
        following = {link.coarse for link in model.links if link.fine in self.asked}
        self.asked = [number for number in self.asked if number not in following]
        # By the tasks that a question is about.
        self._barred: dict[tuple[int, ...], np.ndarray] = {}
        self._examples: dict[tuple[int, tuple[int, ...]], Example] = {}

    @cached_property
    def _shot_labels(self) -> list[list[int]]:
        """For each task and training row."""
        labels = (task.y.max(axis=1) if task.multi_label else task.y for task in self.model.tasks)
        return [own.astype(int).tolist() for own in labels]

    @cached_property
    def _names(self) -> list[list[str]]:
        return [list(map(one_line, task.classes.values)) for task in self.model.tasks]

    def _template(self) -> PromptTemplate:
        if self.options.template is not None:
            raise ShortlistError(
                "The compact strategy has its own wording. With a template of your own, choose "
                f"another, such as {option_name('strategy', 'conf')}."
            )
        return PromptTemplate(None, "compact")

    @property
    def units(self) -> list[list[int]]:
        return [self.asked]

    def doubtful(
        self, number: int, probabilities: np.ndarray, sets: np.ndarray, fusion: Fusion = FINAL
    ) -> np.ndarray:
        """Whatever the set: the candidates go beyond it."""
        if self.model.tasks[number].multi_label:
            return super().doubtful(number, probabilities, sets, fusion)
        unsure = probabilities.max(axis=1) < min(CONFIDENT, fusion.ceiling)
        return unsure & fusion.could_change(probabilities)

    def write(
        self, queries: dict[int, Queries], wanted: dict[int, np.ndarray], offline: bool
    ) -> dict[int, list[RowQuestion]]:
        by_row: dict[int, dict[int, list[int]]] = {}
        for number, mask in wanted.items():
            rows = rows_of(mask)
            found = self._candidates(number, queries[number], mask, rows)
            for row, classes in zip(rows.tolist(), found, strict=True):
                by_row.setdefault(row, {})[number] = classes
        questions: dict[int, list[RowQuestion]] = {number: [] for number in wanted}
        for row, candidates in sorted(by_row.items()):
            own = queries[next(iter(candidates))]
            nearest = self._nearest(own.similarity[row], tuple(candidates))
            for text in query_texts(self.model, own.texts[row], self.options):
                question, examples, fits = self._fit(text, nearest, candidates, offline)
                if fits:
                    break
            parts = [
                (number, options)
                for number, classes in candidates.items()
                for options in self.prompters[number].parts(classes)
            ]
            for place, (number, options) in enumerate(parts):
                task = self.model.tasks[number]
                shown = place == 0 or not task.multi_label
                shots = [(r, self._shot_labels[number][r]) for r in examples if shown]
                cut = np.count_nonzero(queries[number].sets[row]) > len(candidates[number])
                questions[number].append(
                    RowQuestion(row, options, shots, question, fits, bool(cut), 1 / len(parts))
                )
        return questions

    def _candidates(
        self, number: int, queries: Queries, wanted: np.ndarray, rows: np.ndarray
    ) -> list[list[int]]:
        """Likeliest first. A longer list than the set holds the truth more often."""
        probabilities, task = queries.probabilities[rows], self.model.tasks[number]
        if task.multi_label:
            shown = wanted[rows] | task.predict(probabilities)
            shown[:, [] if (none := getattr(task, "none", None)) is None else none] = False
            return ranked_members(probabilities, shown)
        cap, fewest = (
            int(np.clip(math.ceil(math.sqrt(len(task.classes))), *_CAPS)),
            _FEWEST_CANDIDATES,
        )
        if task.barely_tuned:  # No labelled rows have shown what the probabilities are worth.
            cap = fewest = _CAPS[1]
        cap = min(cap, len(task.classes))
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :cap]
        top = np.take_along_axis(probabilities, ranked, axis=1)
        needed = (np.cumsum(top, axis=1) - top < _MASS) | (np.arange(cap) < fewest)
        needed |= np.take_along_axis(queries.sets[rows], ranked, axis=1)
        return [own[keep].tolist() for own, keep in zip(ranked, needed & (top > 0), strict=True)]

    def _nearest(self, similarity: np.ndarray, numbers: tuple[int, ...]) -> list[int]:
        """Training rows that have a label for one of these tasks, nearest first."""
        if numbers not in self._barred:
            allowed = np.any([self.prompters[number].can_be_shot for number in numbers], axis=0)
            self._barred[numbers] = np.where(allowed, 0, -np.inf).astype(np.float32)
        left, by_group = similarity + self._barred[numbers], dict[int, int]()
        # For so few, taking the largest again and again is quicker than any sort.
        for _ in range(min(_NEAREST_SEARCHED, len(left))):
            if len(by_group) == _SHOTS or left[best := left.argmax()] == -np.inf:
                break
            left[best], row = -np.inf, self.model.pool.item(best)
            by_group.setdefault(self.model.groups.item(row), row)
        return list(by_group.values())

    def _fit(
        self, text: str, examples: list[int], candidates: dict[int, list[int]], offline: bool
    ) -> tuple[Question, list[int], bool]:
        """The question, with as many examples as the limits allow, and whether it fits."""
        about = [self._about(number, classes) for number, classes in candidates.items()]
        fields = tuple(Field(own["name"], own["classes"], own["several"]) for own in about)
        choices = tuple(choice for field in fields for choice in field.choices)
        prompter = self.prompters[next(iter(candidates))]
        if self.options.reply == "free":
            fields = choices = ()
        limit = prompter.limit(choices, offline)
        for count in range(len(examples), -1, -1):
            shots = [self._example(row, tuple(candidates)) for row in examples[:count]]
            order = -1 if self.options.shot_order == "last" else 1
            variables = {"query": text, "shots": shots[::order], "questions": about}
            prompt = self.template.render(variables)
            if fits := not prompter.exceeds(prompt, limit):
                break
        alone = len(self.model.tasks) == 1 and not about[0]["several"]
        question = Question(prompt, choices) if alone else Question(prompt, fields=fields)
        return question, examples[:count], fits

    def _about(self, number: int, classes: list[int]) -> dict[str, Any]:
        task, room = self.model.tasks[number], _ALL_DESCRIPTIONS_CHARS
        descriptions = []
        for label, description in self.prompters[number].described(classes):
            room -= len(label) + len(description[:_DESCRIPTION_CHARS])
            descriptions += [(label, description[:_DESCRIPTION_CHARS])] if room >= 0 else []
        return {
            "name": one_line(task.name),
            "subject": task.subject or (one_line(task.name) if len(self.asked) > 1 else ""),
            "classes": tuple(map(self._names[number].__getitem__, classes)),
            "descriptions": descriptions,
            "several": task.multi_label,
        }

    def _example(self, row: int, numbers: tuple[int, ...]) -> Example:
        if known := self._examples.get((row, numbers)):
            return known
        answers = []
        for task in (self.model.tasks[number] for number in numbers):
            labels = [task.classes.values[c] for c in np.flatnonzero(task.indicator(task.y[[row]]))]
            answers.append("; ".join(map(one_line, labels)) or "(none)")
        example = Example(self.prompters[0].excerpt(row), " | ".join(answers))
        return self._examples.setdefault((row, numbers), example)
