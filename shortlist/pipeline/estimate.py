"""What a job would ask and cost, found without sending anything."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, TypedDict

from shortlist.pipeline.prompter import RowQuestion

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

_REPLY_OVERHEAD_TOKENS = 6  # the JSON around a label, or an end marker


class Estimate(TypedDict):
    """Each list is [least, most]."""

    rows: int
    llm: str | None
    calls: list[int]
    weighing_calls: list[int]
    calibration_rows: int
    cached: int
    prompt_tokens: list[int]
    reply_tokens: list[int]
    cost: list[float] | None
    sample_prompt: str | None


class Bill:
    """Equal questions count once, and those with a recorded reply as cached."""

    def __init__(self, llm: "LLM | None", generation: int) -> None:
        self._generation = generation
        self._llm, self._session, self._seen = llm, llm and llm.session(), set[int]()
        self.calls = self.cached = self.prompt_tokens = self.reply_tokens = 0

    def add(self, questions: Iterable[RowQuestion]) -> None:
        for question in (asked.question for asked in questions if asked.fits):
            if not (self._llm and self._session) or (key := hash(question)) in self._seen:
                continue
            self._seen.add(key)
            if self._generation:
                question = replace(question, generation=self._generation)
            if self._session.recorded([question])[0]:
                self.cached += 1
                continue
            self.calls += 1
            self.prompt_tokens += self._llm.count_tokens(question.prompt)
            for choices in [field.choices for field in question.fields] or [question.choices]:
                self.reply_tokens += self._llm.count_tokens(choices[0] if choices else "a label")
                self.reply_tokens += _REPLY_OVERHEAD_TOKENS

    def in_words(self) -> str:
        cost = self._llm and self._llm.price(self.prompt_tokens, self.reply_tokens)
        tokens = f"{self.calls:,} calls and {self.prompt_tokens + self.reply_tokens:,} tokens"
        return tokens + (f" (${cost:,.2f})" if cost else "")

    def up_to(
        self, most: "Bill", rows: int, weighing_calls: list[int], held: int, sample: str | None
    ) -> Estimate:
        llm, both = self._llm, (self, most)
        costs = [llm.price(b.prompt_tokens, b.reply_tokens) for b in both] if llm else []
        return {
            "rows": rows,
            "llm": llm.name if llm else None,
            "calls": [bill.calls for bill in both],
            "weighing_calls": weighing_calls,
            "calibration_rows": held,
            "cached": most.cached,
            "prompt_tokens": [bill.prompt_tokens for bill in both],
            "reply_tokens": [bill.reply_tokens for bill in both],
            "cost": [cost for cost in costs if cost is not None] or None,
            "sample_prompt": sample,
        }
