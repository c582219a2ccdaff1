"""Which rows an LLM is asked about, with what prompt, and how its reply bears on them."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.llm.backends.base import Question, Reply, estimate_tokens
from shortlist.model.model import Model, Scored
from shortlist.model.task import Task
from shortlist.options import PromptOptions
from shortlist.pipeline.fusion import evidence_from_likelihoods, evidence_from_pick
from shortlist.prompting.render import Example, PromptTemplate, one_line
from shortlist.retrievers.shots import Shot, ShotIndex
from shortlist.retrievers.strategies import (
    Queries,
    Selection,
    make_strategy,
    text_generator,
)

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

MAX_SHOT_CHARS = 1_000


@dataclass(frozen=True, slots=True)
class RowQuestion:
    """One question about one row."""

    row: int
    options: list[int]  # classes; in a multi-label task 2·label for yes and 2·label + 1 for no
    shots: list[Shot]
    question: Question
    fits: bool  # the context window and the token budget
    cut: bool  # the set has more classes than the prompt

    def at(self, row: int) -> "RowQuestion":
        return RowQuestion(row, self.options, self.shots, self.question, self.fits, self.cut)


@dataclass(frozen=True, slots=True)
class Answer:
    pick: int | None  # the class that the reply names, maybe not among the options
    evidence: np.ndarray | None  # for each option
    failure: str


class Prompter(ABC):
    """One task's questions. `swing` is the lead, in log odds, that a reply can overturn."""

    def __init__(self, model: Model, task: Task, options: PromptOptions, llm: "LLM | None") -> None:
        self.model, self.task, self.options, self._llm = model, task, options, llm
        self.template = PromptTemplate(options.template, task.multi_label)
        self._strategy = make_strategy(options.strategy)
        self._index = ShotIndex(model.pool, task.y, model.groups)
        self._examples: dict[Shot, Example] = {}

    @abstractmethod
    def doubtful(self, probabilities: np.ndarray, sets: np.ndarray, swing: float) -> np.ndarray:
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
    def match(self, asked: RowQuestion, text: str) -> int | None: ...

    @abstractmethod
    def _about(self, selection: Selection) -> dict[str, Any]:
        """The template's `label`, `order` and `descriptions`."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The options as prompts spell them."""

    def about(
        self, scored: Scored, number: int, swing: float | None, skipped: Counter, offline: bool
    ) -> list[RowQuestion]:
        """The questions for a batch. A swing of None asks on every row that has no label yet."""
        probabilities, sets = scored.probabilities[number], scored.sets[number]
        present = int((~scored.blank).sum())
        if swing == 0 or not present:
            skipped["no_weight" if self._llm else "no_llm"] += present
            return []
        closed = scored.blank | scored.known[number]
        if swing is None:
            wanted = doubtful = self.everything(probabilities, sets)
        else:
            wanted, doubtful = (self.doubtful(probabilities, sets, s) for s in (swing, math.inf))
        wanted[closed] = doubtful[closed] = False
        asked, in_doubt = (int(m.reshape(len(sets), -1).any(1).sum()) for m in (wanted, doubtful))
        skipped.update(settled=present - in_doubt, out_of_reach=in_doubt - asked)
        queries = self.queries(scored.texts, probabilities, sets, scored.similarity)
        return self.build(queries, self.select(queries, wanted), offline)

    def queries(
        self, texts: Sequence[str], probabilities: np.ndarray, sets: np.ndarray, similarity: Any
    ) -> Queries:
        seed, pool = self.model.seed, similarity.shape[1]
        if self.options.shots == "random":
            similarity = [text_generator(t, seed + 1).random(pool, np.float32) for t in texts]
        return Queries(texts, probabilities, sets, np.ascontiguousarray(similarity), seed)

    def build(
        self, queries: Queries, selected: Sequence[tuple[int, Selection]], offline: bool
    ) -> list[RowQuestion]:
        """With `offline`, no server is asked for its context window."""
        capped = self._strategy.shows_set and not self.task.multi_label
        sizes, questions = queries.sets.sum(axis=1).tolist(), []
        for row, selection in selected:
            choices = tuple([self.names[option] for option in selection.classes])
            held_to = choices if self.options.reply == "constrained" else ()
            window = self._llm.prompt_limit(held_to, offline) if self._llm else None
            prompt, shots, fits = self._fit(queries.texts[row], selection, choices, window)
            question, cut = Question(prompt, held_to), capped and sizes[row] > len(choices)
            questions.append(RowQuestion(row, selection.classes, shots, question, fits, cut))
        return questions

    def read(self, asked: RowQuestion, reply: Reply) -> Answer:
        if reply.failure:
            return Answer(None, None, reply.failure)
        pick = self.match(asked, reply.text)
        if pick is None:
            return Answer(None, None, "invalid_label" if reply.text.strip() else "empty_reply")
        if reply.log_likelihoods:
            return Answer(pick, evidence_from_likelihoods(reply.log_likelihoods), "")
        if pick not in asked.options:
            return Answer(pick, None, "")
        return Answer(pick, evidence_from_pick(asked.options.index(pick), len(asked.options)), "")

    def example(self, shot: Shot) -> Example:
        example = self._examples.get(shot)
        if example is None:
            text = self.model.texts[shot[0]]
            clipped = text if len(text) <= MAX_SHOT_CHARS else text[:MAX_SHOT_CHARS] + "…"
            example = self._examples[shot] = Example(clipped, self.names[shot[1]])
        return example

    def _fit(
        self, query: str, selection: Selection, choices: Sequence[str], window: int | None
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
            return self.template.render(variables), shots

        def too_long(prompt: str) -> bool:
            # No token is shorter than a byte, which spares most prompts the count.
            return len(prompt.encode()) > limit and self._count_tokens(prompt) > limit

        limit = min(
            math.inf if window is None else window, self.options.max_prompt_tokens or math.inf
        )
        whole = keeping(len(choices))
        if limit == math.inf or not too_long(whole[0]):
            return *whole, True
        if not self._strategy.shortens:
            return *whole, False
        fitting = bisect_left(range(len(choices)), True, key=lambda n: too_long(keeping(n)[0]))
        return *keeping(max(0, fitting - 1)), fitting > 0

    def _count_tokens(self, prompt: str) -> int:
        return self._llm.count_tokens(prompt) if self._llm else estimate_tokens(prompt)

    def _described(self, classes: Sequence[int]) -> list[tuple[str, str]]:
        descriptions, values = self.task.descriptions, self.task.classes.values
        return [(one_line(values[c]), descriptions[c]) for c in classes if descriptions[c]]
