"""An LLM's weights: looked up in the model file and the journal, or learnt and kept."""

import hashlib
import json
import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from shortlist.llm.backends.base import Reply
from shortlist.pipeline.memory import Memory
from shortlist.pipeline.prompter import Answer, Case, Prompter
from shortlist.pipeline.questions import Questions
from shortlist.pipeline.weighing import MOST_CALLS, Weighing
from shortlist.scorers.base import Progress

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

logger = logging.getLogger("shortlist")
_MAY_PASS = {"timeout", "server_error", "truncated"}

Submit = Callable[[list[Case]], list[tuple[Case, Future[Reply]]]]


@dataclass(frozen=True)
class Weights:
    questions: Questions
    llm: "LLM"
    memory: Memory

    def key(self, prompter: Prompter) -> str:
        """A hash of all that a weight depends on."""
        settings = replace(
            self.questions.settings, template=None, decision="fused", ask="all", max_error=None
        )
        calibration = prompter.task.calibration
        parts = [
            self.questions.model.fingerprint,
            prompter.task.name,
            calibration and [calibration.coverage, calibration.method],
            [self.llm.identity, self.llm.options.context_window],
            asdict(settings),
            prompter.template.source,
        ]
        return hashlib.sha256(json.dumps(parts, default=int).encode()).hexdigest()

    def known(self, prompter: Prompter) -> Weighing | None:
        key = self.key(prompter)
        known = self.memory.weighings.get(key) or self.memory.stored.get(key)
        if known is None and (recalled := self.llm.recall(key)):
            return Weighing(**recalled)
        return known

    def learn(self, prompter: Prompter, submit: Submit, progress: Progress) -> Weighing:
        step, done = f"Weighing {self.llm.name} on {prompter.task.name}", 0
        logger.warning("%s: at most %d calls, on training rows, once.", step, MOST_CALLS)

        def ask(cases: list[Case]) -> list[Answer]:
            nonlocal done
            answers = []
            for case, future in submit(cases):
                answers.append(prompter.read(case, future.result()))
                done += 1
                progress(step, done, MOST_CALLS)
            return answers

        key, weighing = self.key(prompter), self.questions.trial(prompter).run(ask)
        progress(step, done, done)
        self.memory.weighings[key] = weighing
        if not _MAY_PASS & set(weighing.failures):
            self.llm.remember(key, asdict(weighing))
        return weighing

    def store(self, prompter: Prompter, weighing: Weighing) -> None:
        """Keep it for the model file, unless the LLM could not be told from another later."""
        if self.llm.persistent:
            self.memory.stored[self.key(prompter)] = weighing
