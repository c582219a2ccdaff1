"""Texts to scored batches, and the questions about them. Nothing is sent."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from shortlist.model.model import BATCH_ROWS, Model
from shortlist.options import PromptOptions
from shortlist.pipeline.class_prompter import ClassPrompter
from shortlist.pipeline.deciding import Batch
from shortlist.pipeline.label_prompter import LabelPrompter
from shortlist.pipeline.prompter import Case, Prompter
from shortlist.pipeline.tally import Tally
from shortlist.pipeline.weighing import Trial
from shortlist.prompting.fusion import Fusion
from shortlist.retrievers.strategies import Queries, text_generator

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

_ASKING_BATCH_ROWS = 64  # small, so that an LLM always has work while the rest is scored


class Questions:
    """With `offline`, no server is asked for its context window."""

    def __init__(
        self, model: Model, settings: PromptOptions, llm: "LLM | None", offline: bool
    ) -> None:
        self.model, self.settings, self.llm = model, settings, llm
        self.prompters = [
            (LabelPrompter if task.multi_label else ClassPrompter)(model, n, settings, llm, offline)
            for n, task in enumerate(model.tasks)
        ]

    def cases(
        self, texts: Sequence[str], reaches: Sequence[float | None], tally: Tally | None = None
    ) -> Iterator[tuple[Batch, list[list[Case]]]]:
        """Each batch, and each task's questions about it. A reach of None asks on every row."""
        asking = self.llm is not None and any(reach != 0 for reach in reaches)
        start, size = 0, _ASKING_BATCH_ROWS if asking else BATCH_ROWS
        while True:
            part = texts[start : start + size]
            batch, similarity = self._score(part)
            yield (
                batch,
                [
                    self._task_cases(number, part, batch, similarity, reach, tally or Tally())
                    for number, reach in enumerate(reaches)
                ],
            )
            start += size
            if start >= len(texts):
                return

    def prompts(self, texts: Sequence[str]) -> list[list[list[str]]]:
        """For each task and text, the prompts that asking on every row would send."""
        found: list[list[list[str]]] = [[[] for _ in texts] for _ in self.prompters]
        start = 0
        for batch, by_task in self.cases(texts, [None] * len(self.prompters)):
            for cases, rows in zip(by_task, found, strict=True):
                for case in cases:
                    rows[start + case.row].append(case.question.prompt)
            start += len(batch.blank)
        return found

    def reach(self, fusion: Fusion | None) -> float | None:
        """The lead that a reply can overturn; where replies are final, any."""
        if self.llm is None:
            return 0.0
        if self.settings.ask == "all":
            return None
        return fusion.reach if fusion else math.inf

    def trial(self, prompter: Prompter) -> Trial:
        return Trial(self.model, prompter, self._queries)

    def _score(self, texts: Sequence[str]) -> tuple[Batch, np.ndarray]:
        blank = np.array([not text for text in texts], dtype=bool)
        scored = self.model.score([text or "?" for text in texts] or ["?"])
        probabilities = [array[: len(texts)] for array in scored.probabilities]
        sets = [array[: len(texts)] & ~blank[:, None] for array in scored.sets]
        return Batch(blank, scored.nearest[: len(texts)], probabilities, sets), scored.similarity

    def _queries(
        self, texts: Sequence[str], probabilities: np.ndarray, sets: np.ndarray, merit: np.ndarray
    ) -> Queries:
        seed = self.model.seed
        if self.settings.shots == "random":
            pool = merit.shape[1]
            merit = np.array([text_generator(t, seed + 1).random(pool, np.float32) for t in texts])
        return Queries(texts, probabilities, sets, np.ascontiguousarray(merit), seed)

    def _task_cases(
        self,
        number: int,
        texts: Sequence[str],
        batch: Batch,
        similarity: np.ndarray,
        reach: float | None,
        tally: Tally,
    ) -> list[Case]:
        prompter, present = self.prompters[number], ~batch.blank
        probabilities, sets = batch.probabilities[number], batch.sets[number]
        skipped = tally[prompter.task.name, "skipped"]
        if reach == 0 or not present.any():
            skipped["no_weight" if self.llm else "no_llm"] += int(present.sum())
            return []
        if reach is None:
            asked = prompter.everything(probabilities, sets)
        else:
            asked = prompter.doubtful(probabilities, sets, reach)
            doubtful, changeable = (
                int((mask.reshape(len(texts), -1).any(axis=1) & present).sum())
                for mask in (prompter.doubtful(probabilities, sets, math.inf), asked)
            )
            skipped.update(
                settled=int(present.sum()) - doubtful, out_of_reach=doubtful - changeable
            )
        asked[batch.blank] = False
        return prompter.cases(self._queries(texts, probabilities, sets, similarity), asked)
