"""Which rows an LLM is asked about, with what prompt, and how its reply bears on them."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.llm.backends.base import Question, Reply, estimate_tokens
from shortlist.model.model import Model
from shortlist.options import PromptOptions
from shortlist.prompting.fusion import evidence_from_likelihoods, evidence_from_pick
from shortlist.prompting.render import Example, PromptTemplate, one_line
from shortlist.retrievers.shots import Shot
from shortlist.retrievers.strategies import (
    Queries,
    Selection,
)

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

MAX_SHOT_CHARS = 1_000


@dataclass(frozen=True, slots=True)
class Case:
    """One question about one row."""

    row: int
    options: list[int]  # classes; in a multi-label task 2·label for yes and 2·label + 1 for no
    shots: list[Shot]
    question: Question
    fits: bool  # the context window and the token budget
    cut: bool  # the set has more classes than the prompt

    def at(self, row: int) -> "Case":
        return Case(row, self.options, self.shots, self.question, self.fits, self.cut)


@dataclass(frozen=True, slots=True)
class Answer:
    pick: int | None  # the class that the reply names, maybe not among the options
    evidence: np.ndarray | None  # for each option
    failure: str


class Prompter(ABC):
    """One task's questions. `reach` is the lead, in log odds, that a reply can overturn."""

    def __init__(
        self, model: Model, number: int, settings: PromptOptions, llm: "LLM | None", offline: bool
    ) -> None:
        self.task = model.tasks[number]
        self.template = PromptTemplate(settings.template, self.task.multi_label)
        self._model, self._index = model, model.shot_indexes[number]
        self._settings, self._llm, self._offline = settings, llm, offline
        self._examples: dict[Shot, Example] = {}

    @abstractmethod
    def doubtful(self, probabilities: np.ndarray, sets: np.ndarray, reach: float) -> np.ndarray:
        """Bool, in the shape of the task's predictions."""

    @abstractmethod
    def everything(self, probabilities: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """As `doubtful`, for asking on every row."""

    @abstractmethod
    def select(self, queries: Queries, asked: np.ndarray) -> list[tuple[int, Selection]]:
        """A row and its selection for each question."""

    @abstractmethod
    def prior(self, probabilities: np.ndarray, case: Case) -> np.ndarray:
        """The probabilities of the case's options."""

    @abstractmethod
    def update(self, probabilities: np.ndarray, case: Case, odds: np.ndarray) -> None:
        """Share the options' probability out anew."""

    @abstractmethod
    def overrule(self, predictions: np.ndarray, case: Case, pick: int) -> None: ...

    @abstractmethod
    def true_option(self, y: np.ndarray, row: int, options: list[int]) -> int | None: ...

    @abstractmethod
    def match(self, case: Case, text: str) -> int | None: ...

    @abstractmethod
    def _about(self, selection: Selection) -> dict[str, Any]:
        """The template's `label`, `order` and `descriptions`."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The options as prompts spell them."""

    def cases(self, queries: Queries, asked: np.ndarray) -> list[Case]:
        return self.build(queries, self.select(queries, asked))

    def build(self, queries: Queries, selected: Sequence[tuple[int, Selection]]) -> list[Case]:
        capped = self._settings.strategy == "conf" and not self.task.multi_label
        sizes = queries.sets.sum(axis=1).tolist()
        cases = []
        for row, selection in selected:
            choices = tuple([self.names[option] for option in selection.classes])
            held_to = choices if self._settings.reply == "constrained" else ()
            prompt, shots, fits = self._fit(queries.texts[row], selection, choices, held_to)
            cut = capped and sizes[row] > len(choices)
            cases.append(Case(row, selection.classes, shots, Question(prompt, held_to), fits, cut))
        return cases

    def read(self, case: Case, reply: Reply) -> Answer:
        if reply.failure:
            return Answer(None, None, reply.failure)
        pick = self.match(case, reply.text)
        if pick is None:
            return Answer(None, None, "invalid_label" if reply.text.strip() else "empty_reply")
        if reply.log_likelihoods:
            return Answer(pick, evidence_from_likelihoods(reply.log_likelihoods), "")
        if pick not in case.options:
            return Answer(pick, None, "")
        return Answer(pick, evidence_from_pick(case.options.index(pick), len(case.options)), "")

    def example(self, shot: Shot) -> Example:
        example = self._examples.get(shot)
        if example is None:
            text = self._model.texts[shot[0]]
            clipped = text if len(text) <= MAX_SHOT_CHARS else text[:MAX_SHOT_CHARS] + "…"
            example = self._examples[shot] = Example(clipped, self.names[shot[1]])
        return example

    def _fit(
        self, query: str, selection: Selection, choices: Sequence[str], held_to: Sequence[str]
    ) -> tuple[str, list[Shot], bool]:
        """The longest prompt within the limits. The least likely classes lose their shots first."""

        def keeping(count: int) -> tuple[str, list[Shot]]:
            shots = selection.shots
            if count < len(choices):
                kept = set(selection.classes[:count])
                shots = [shot for shot in shots if shot[1] in kept]
            if selection.ranked and self._settings.shot_order == "last":
                shots = shots[::-1]
            shown = {class_ for _, class_ in shots}
            variables = self._about(selection) | {
                "query": query,
                "task": self.task.subject,
                "classes": choices,
                "shots": list(map(self.example, shots)),
                "without_shots": [self.names[c] for c in selection.classes if c not in shown],
            }
            return self.template.render(variables), shots

        def too_long(prompt: str) -> bool:
            # No token is shorter than a byte, which spares most prompts the count.
            return len(prompt.encode()) > limit and self._count_tokens(prompt) > limit

        window = self._llm.prompt_limit(held_to, self._offline) if self._llm else None
        limit = min(
            math.inf if window is None else window, self._settings.max_prompt_tokens or math.inf
        )
        whole = keeping(len(choices))
        if limit == math.inf or not too_long(whole[0]):
            return *whole, True
        if self._settings.strategy == "all":
            return *whole, False
        fitting = bisect_left(range(len(choices)), True, key=lambda n: too_long(keeping(n)[0]))
        return *keeping(max(0, fitting - 1)), fitting > 0

    def _count_tokens(self, prompt: str) -> int:
        return self._llm.count_tokens(prompt) if self._llm else estimate_tokens(prompt)

    def _described(self, classes: Sequence[int]) -> list[tuple[str, str]]:
        descriptions, values = self.task.descriptions, self.task.classes.values
        return [(one_line(values[c]), descriptions[c]) for c in classes if descriptions[c]]
