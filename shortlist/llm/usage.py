"""What a job has asked of an LLM, and what that costs."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shortlist.llm.backends.base import Backend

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


class Prices:
    """Dollars for tokens: the user's prices, or else those bundled with genai-prices."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def cost(self, prompt_tokens: int, reply_tokens: int) -> float | None:
        options = self._backend.options
        if options.input_price is not None and options.output_price is not None:
            return (prompt_tokens * options.input_price + reply_tokens * options.output_price) / 1e6
        if self._listed is None:
            return None
        # Rates are those of an ordinary prompt. Callers price sums over many prompts, which
        # must not reach the dearer tier of one very long prompt.
        return prompt_tokens * self._listed[0] + reply_tokens * self._listed[1]

    @cached_property
    def _listed(self) -> tuple[float, float] | None:
        listing: dict[str, Any] | None = self._backend.price_listing()
        if listing is None:
            return None
        import genai_prices

        sample = 1000
        try:
            price = genai_prices.calc_price(
                genai_prices.Usage(input_tokens=sample, output_tokens=sample), **listing
            )
        except LookupError:
            return None
        return float(price.input_price) / sample, float(price.output_price) / sample
