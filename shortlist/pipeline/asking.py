"""Which rows an LLM is asked about, and the questions about them."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from shortlist.errors import option_name, require_choice
from shortlist.model.model import Model, Scored
from shortlist.options import PromptOptions
from shortlist.pipeline.class_prompter import ClassPrompter
from shortlist.pipeline.fusion import FINAL, Fusion
from shortlist.pipeline.label_prompter import LabelPrompter
from shortlist.pipeline.prompter import Prompter, RowQuestion
from shortlist.prompting.render import PromptTemplate
from shortlist.retrievers.strategies import Queries

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

# After so many calls, weighing stops below the first z or above the second. The last look decides.
# Together the looks give a useless LLM a weight less than 5% of the time.
Looks = Sequence[tuple[int, float, float]]


class Asker:
    """Asks about each task on its own. The dicts here are by a task's number."""

    looks: Looks = (
        (60, -1.0, 4.0),
        (120, -0.5, 4.0),
        (180, 0.0, 4.0),
        (240, 0.5, 4.0),
        (300, 1.7, 1.7),
    )

    def __init__(self, model: Model, options: PromptOptions, llm: "LLM | None") -> None:
        self.model, self.options, self.llm = model, options, llm
        self.template = self._template()
        kind = LabelPrompter if model.tasks[0].multi_label else ClassPrompter
        self.prompters: list[Prompter] = [
            kind(model, task, options, llm, self.template) for task in model.tasks
        ]
        names = [task.name for task in model.tasks]
        for name in options.only or ():
            require_choice(f"task for {option_name('only')}", name, names)
        self.asked = [n for n, name in enumerate(names) if name in (options.only or names)]

    def _template(self) -> PromptTemplate:
        multi_label = self.model.tasks[0].multi_label
        return PromptTemplate(self.options.template, "multi" if multi_label else "single")

    @property
    def units(self) -> list[list[int]]:
        """The tasks that share a question, and so are weighed together."""
        return [[number] for number in self.asked]

    def doubtful(
        self, number: int, probabilities: np.ndarray, sets: np.ndarray, fusion: Fusion = FINAL
    ) -> np.ndarray:
        """Where a reply could change the label. Bool, in the shape of the task's predictions."""
        return self.prompters[number].doubtful(probabilities, sets, fusion)

    def write(
        self, queries: dict[int, Queries], wanted: dict[int, np.ndarray], offline: bool
    ) -> dict[int, list[RowQuestion]]:
        """With `offline`, no server is asked for its context window."""
        return {n: self.prompters[n].write(queries[n], wanted[n], offline) for n in wanted}

    def about(
        self,
        scored: Scored,
        fusions: Sequence[Fusion | None],
        skipped: Sequence[Counter],
        offline: bool,
    ) -> list[list[RowQuestion]]:
        """Each task's questions about a batch. With a fusion of None, every row is asked."""
        queries, wanted, present = {}, {}, int((~scored.blank).sum())
        for number, fusion in enumerate(fusions):
            prompter, closed = self.prompters[number], scored.blank | scored.known[number]
            probabilities, sets = scored.probabilities[number], scored.sets[number]
            if fusion is not None and self.llm is None:
                skipped[number]["no_llm"] += present
            elif number not in self.asked:
                skipped[number]["not_asked"] += present
            elif fusion is not None and not fusion.weight:
                skipped[number]["no_weight"] += present
            elif present:
                if fusion is None:
                    doubtful = wanted[number] = prompter.everything(probabilities, sets)
                else:
                    doubtful = self.doubtful(number, probabilities, sets)
                    wanted[number] = self.doubtful(number, probabilities, sets, fusion)
                wanted[number][closed] = doubtful[closed] = False
                asked, in_doubt = (len(rows_of(mask)) for mask in (wanted[number], doubtful))
                skipped[number].update(settled=present - in_doubt, out_of_reach=in_doubt - asked)
                queries[number] = prompter.queries(
                    scored.texts, probabilities, sets, scored.similarity
                )
        questions = self.write(queries, wanted, offline)
        return [questions.get(number, []) for number in range(len(fusions))]


def rows_of(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask if mask.ndim == 1 else mask.any(axis=1))
