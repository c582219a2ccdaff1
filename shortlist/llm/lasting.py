"""A session for a server: it outlives its LLM's outages, with one budget throughout."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

from shortlist.errors import ShortlistError, option_name
from shortlist.llm.backends.base import Question, Reply
from shortlist.llm.client import LLM
from shortlist.llm.sender import BudgetSpent
from shortlist.llm.session import Session
from shortlist.llm.usage import Usage

logger = logging.getLogger("shortlist")
SECONDS_BETWEEN_TRIALS = 2.0


class _UsageWithoutCauses(Usage):
    def note_failure(self, failure: str, cause: str) -> None:
        # The cause is in the LLM server's words, which may quote a user's text.
        self.note(f"A row failed with {failure}.")


class LastingSession:
    """A circuit breaker. While the LLM is down, questions fail at once unless their reply is
    recorded. One caller at a time tries the LLM, and its first reply lets the others in again."""

    needs_batches = False

    def __init__(self, llm: LLM) -> None:
        if llm.options.batched:
            option = option_name("batch" if llm.options.batch else "batch_dir")
            raise ShortlistError(f"A server cannot wait for batches. Leave out {option}.")
        self._llm, self.usage = llm, _UsageWithoutCauses(cost=llm.price(0, 0))
        self._current = llm.session(self.usage)
        self._trial: Session | None = None
        self._next_trial = -math.inf
        self._reported: BaseException | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for session in filter(None, (self._current, self._trial)):
            session.__exit__(*error)

    def submit(
        self, questions: Sequence[Question], configs: Sequence[Any] | None = None
    ) -> list[Future[Reply]]:
        self.check()
        with self._lock:
            return self._choose().submit(questions, configs)

    def check(self) -> BaseException | None:
        """Why the LLM is out of use, if it is. Each change is logged."""
        with self._lock:
            trial, name = self._trial, self._llm.name
            if trial and (trial.answered or isinstance(trial.error, BudgetSpent)):
                self._current, self._trial = trial, None
                if trial.answered:
                    logger.warning("%s: %s answers again.", time.ctime(), name)
            error = self._current.error
            if error and error is not self._reported:
                self._reported = error
                cause = error if isinstance(error, BudgetSpent) else f"{name} does not answer."
                logger.warning("%s: %s Rows get the scorer's label.", time.ctime(), cause)
            return error

    def _choose(self) -> Session:
        error, now = self._current.error, time.monotonic()
        if error is None or isinstance(error, BudgetSpent) or now < self._next_trial:
            return self._current
        if self._trial is None or self._trial.error:
            self._trial = self._llm.session(self.usage, on_trial=True)
            self._next_trial = now + SECONDS_BETWEEN_TRIALS
        return self._current if self._trial.busy else self._trial
