"""One task's prompts, and how a reply bears on its rows."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.llm.backends.base import Question, Reply, estimate_tokens
from shortlist.model.model import Model, Scored
from shortlist.model.task import Task
from shortlist.options import PromptOptions
from shortlist.pipeline.fusion import Fusion, evidence_from_likelihoods, evidence_from_pick
from shortlist.prompting.parse import answers_in
from shortlist.prompting.render import Example, PromptTemplate, one_line
from shortlist.retrievers.excerpts import query_texts, shot_text
from shortlist.retrievers.shots import Shot, ShotIndex
from shortlist.retrievers.strategies import (
    Queries,
    Selection,
    make_strategy,
    text_generator,
)

if TYPE_CHECKING:
    from shortlist.llm.client import LLM


@dataclass(frozen=True, slots=True)
class RowQuestion:
    """A question about one row, or the part of it that concerns one task or label."""

    row: int
    options: list[int]  # classes; in a multi-label task 2·label for yes and 2·label + 1 for no
    shots: list[Shot]
    question: Question
    fits: bool  # the context window and the token budget
    cut: bool  # the set has more classes than the prompt
    share: float = 1.0  # of the question's cost; under 1 where it has other parts

    def at(self, row: int) -> "RowQuestion":
        return replace(self, row=row)


@dataclass(frozen=True, slots=True)
class Answer:
    pick: int | None  # the class that the reply names, maybe not among the options
    evidence: np.ndarray | None  # for each option
    failure: str
    graded: bool = False  # the evidence is each option's likelihood, and not just the pick


class Prompter(ABC):
    def __init__(
        self,
        model: Model,
        task: Task,
        options: PromptOptions,
        llm: "LLM | None",
        template: PromptTemplate,
    ) -> None:
        self.model, self.task, self.options, self._llm = model, task, options, llm
        self._template = template
        self._strategy = make_strategy(options.strategy)
        self._index = ShotIndex(model.pool, task.y, model.groups, model.origins)
        self._excerpts: dict[int, str] = {}
        self._examples: dict[Shot, Example] = {}

    @abstractmethod
    def doubtful(self, probabilities: np.ndarray, sets: np.ndarray, fusion: Fusion) -> np.ndarray:
        """Bool, in the shape of the task's predictions."""

    @abstractmethod
    def everything(self, probabilities: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """As `doubtful`, for asking on every row."""

    @abstractmethod
    def select(self, queries: Queries, wanted: np.ndarray) -> list[tuple[int, Selection]]:
        """A row and its selection for each question."""

    @abstractmethod
    def shots(self, scored: Scored, number: int) -> list[Shot]:
        """Examples of the first text's set, likeliest class first, for a prompt of the user's."""

    @abstractmethod
    def prior(self, probabilities: np.ndarray, asked: RowQuestion) -> np.ndarray:
        """The probabilities of the question's options."""

    @abstractmethod
    def update(self, probabilities: np.ndarray, asked: RowQuestion, odds: np.ndarray) -> None:
        """Share the options' probability out anew."""

    @abstractmethod
    def overrule(self, predictions: np.ndarray, asked: RowQuestion, pick: int) -> None: ...

    @abstractmethod
    def true_option(self, y: np.ndarray, row: int, options: list[int]) -> int | None: ...

    @abstractmethod
    def parts(self, classes: list[int]) -> list[list[int]]:
        """The options of each part of a question that has these candidates."""

    @abstractmethod
    def match(self, asked: RowQuestion, answers: list[str], listed: bool) -> int | None:
        """The option that the answers name. With `listed`, they are all the labels that apply."""

    @abstractmethod
    def _about(self, selection: Selection) -> dict[str, Any]:
        """The template's `label`, `order` and `descriptions`."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The options as prompts spell them."""

    def queries(
        self, texts: Sequence[str], probabilities: np.ndarray, sets: np.ndarray, similarity: Any
    ) -> Queries:
        seed, pool = self.model.seed, similarity.shape[1]
        if self.options.shots == "random":
            similarity = [text_generator(t, seed + 1).random(pool, np.float32) for t in texts]
        return Queries(texts, probabilities, sets, np.ascontiguousarray(similarity), seed)

    def write(self, queries: Queries, wanted: np.ndarray, offline: bool) -> list[RowQuestion]:
        capped = self._strategy.shows_set and not self.task.multi_label
        sizes, questions = queries.sets.sum(axis=1).tolist(), []
        for row, selection in self.select(queries, wanted):
            choices = tuple([self.names[option] for option in selection.classes])
            held_to = choices if self.options.reply == "constrained" else ()
            limit = self.limit(held_to, offline)
            for query in query_texts(self.model, queries.texts[row], self.options):
                prompt, shots, fits = self._fit(query, selection, choices, limit)
                if fits:
                    break
            question, cut = Question(prompt, held_to), capped and sizes[row] > len(choices)
            questions.append(RowQuestion(row, selection.classes, shots, question, fits, cut))
        return questions

    def read(self, asked: RowQuestion, reply: Reply) -> Answer:
        if reply.failure:
            return Answer(None, None, reply.failure)
        answers, listed = answers_in(reply.text, one_line(self.task.name), asked.share < 1)
        pick = self.match(asked, answers, listed)
        if pick is None:
            return Answer(None, None, "invalid_label" if reply.text.strip() else "empty_reply")
        if reply.log_likelihoods:
            return Answer(pick, evidence_from_likelihoods(reply.log_likelihoods), "", True)
        if pick not in asked.options:
            return Answer(pick, None, "")
        return Answer(pick, evidence_from_pick(asked.options.index(pick), len(asked.options)), "")

    def limit(self, choices: Sequence[str], offline: bool) -> float:
        """The tokens that a prompt may take. With `offline`, no server is asked."""
        window = self._llm.prompt_limit(choices, offline) if self._llm else None
        return min(
            math.inf if window is None else window, self.options.max_prompt_tokens or math.inf
        )

    def exceeds(self, prompt: str, limit: float) -> bool:
        # No token is shorter than a byte, which spares most prompts the count.
        if limit == math.inf or len(prompt.encode()) <= limit:
            return False
        return (self._llm.count_tokens if self._llm else estimate_tokens)(prompt) > limit

    @property
    def can_be_shot(self) -> np.ndarray:
        return self._index.allowed

    def excerpt(self, row: int) -> str:
        """As much of a training text as a prompt shows."""
        if row not in self._excerpts:
            self._excerpts[row] = shot_text(self.model, row, self.options)
        return self._excerpts[row]

    def example(self, shot: Shot) -> Example:
        if shot not in self._examples:
            self._examples[shot] = Example(self.excerpt(shot[0]), self.names[shot[1]])
        return self._examples[shot]

    def _fit(
        self, query: str, selection: Selection, choices: Sequence[str], limit: float
    ) -> tuple[str, list[Shot], bool]:
        """The longest prompt within the limits. The least likely classes lose their shots first."""

        def keeping(count: int) -> tuple[str, list[Shot]]:
            shots = selection.shots
            if count < len(choices):
                kept = set(selection.classes[:count])
                shots = [shot for shot in shots if shot[1] in kept]
            if selection.ranked and self.options.shot_order == "last":
                shots = shots[::-1]
            shown = {class_ for _, class_ in shots}
            variables = self._about(selection) | {
                "query": query,
                "task": self.task.subject,
                "classes": choices,
                "shots": list(map(self.example, shots)),
                "without_shots": [self.names[c] for c in selection.classes if c not in shown],
            }
            return self._template.render(variables), shots

        whole = keeping(len(choices))
        too_long = self.exceeds(whole[0], limit)
        if not too_long or not self._strategy.shortens:
            return *whole, not too_long
        counts = range(len(choices))
        fitting = bisect_left(counts, True, key=lambda n: self.exceeds(keeping(n)[0], limit))
        return *keeping(max(0, fitting - 1)), fitting > 0

    def described(self, classes: Sequence[int]) -> list[tuple[str, str]]:
        descriptions, values = self.task.descriptions, self.task.classes.values
        return [(one_line(values[c]), descriptions[c]) for c in classes if descriptions[c]]
