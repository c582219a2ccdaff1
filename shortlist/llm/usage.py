"""What a job has asked of an LLM, and what that costs."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

logger = logging.getLogger("shortlist")


@dataclass
class Usage:
    # Questions sent, and the requests that they took, retries included.
    calls: int = 0
    requests: int = 0
    # Questions answered without asking: from the journal, or by an equal question of this job.
    cached: int = 0
    # Of the questions sent, by kind.
    failures: Counter[str] = field(default_factory=Counter)
    prompt_tokens: int = 0
    reply_tokens: int = 0
    # In dollars. None where no price is known.
    cost: float | None = None
    notes: list[str] = field(default_factory=list)

    def add(self, amounts: dict[str, Any]) -> None:
        """Count what was spent elsewhere, as by a worker."""
        for name, amount in amounts.items():
            if amount:
                setattr(self, name, (getattr(self, name) or 0) + amount)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            logger.warning(message)

    def note_failure(self, failure: str, cause: str) -> None:
        self.note(f"A row failed with {failure}: {cause}.")
