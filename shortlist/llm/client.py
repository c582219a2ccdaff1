"""An LLM, however it is reached."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from threading import Lock
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.llm.backends import open_backend
from shortlist.llm.journal import Journal, journal_path
from shortlist.llm.options import LLMOptions
from shortlist.llm.pacing import Gate
from shortlist.llm.session import Session
from shortlist.llm.usage import Prices

__all__ = ["LLM", "Session"]


class LLM:
    """An LLM and its journal. Constructing one loads no model and sends nothing.

    `spec` is `local`, `local:HF_ID_OR_DIR`, `vllm:MODEL`, `openai:MODEL`,
    `langchain:PROVIDER:MODEL`, a LangChain chat model, or a function from prompt to reply.
    """

    def __init__(self, spec: Any, options: LLMOptions | None = None) -> None:
        self.options = options or LLMOptions()
        self._spec = spec
        self._set_up()
        self.name = self._backend.name
        if self.options.max_cost is not None and self.price(0, 0) is None:
            raise ShortlistError(
                f"max_cost needs a price, and none is known for {self.name}. Give input_price "
                "and output_price (dollars a million tokens), or use max_requests."
            )

    def _set_up(self) -> None:
        self._process_id = os.getpid()
        self._backend = open_backend(self._spec, self.options)
        self._prices = Prices(self._backend)
        self._gate = Gate(self._backend)
        self._opening = Lock()
        self._opened: Journal | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy opens connections of its own, and reads its key from its own environment.
        return LLM, (self._spec, self.options)

    def __repr__(self) -> str:
        return f"LLM({self.name!r})"

    @property
    def persistent(self) -> bool:
        """Whether replies are kept on disk. Otherwise they last as long as this object."""
        return self._backend.persistent

    @cached_property
    def identity(self) -> str:
        """All that determines a reply, besides the question and the token cap. Never a key."""
        return json.dumps(self._backend.describe(), sort_keys=True)

    def count_tokens(self, text: str) -> int:
        """Exact for an embedded model, and otherwise an estimate that errs high."""
        return self._backend.count_tokens(text)

    def prompt_limit(self, choices: Sequence[str] = (), offline: bool = False) -> int | None:
        """The tokens that a prompt may take, if known. With `offline`, no server is asked."""
        window = self.options.context_window or self._backend.context_window(offline)
        return None if window is None else max(0, window - self._backend.reply_room(choices))

    def price(self, prompt_tokens: int, reply_tokens: int) -> float | None:
        """In dollars, or None where no price is known."""
        return self._prices.cost(prompt_tokens, reply_tokens)

    def session(self) -> Session:
        if self._process_id != os.getpid():
            # A forked child cannot use its parent's connections.
            self._set_up()
        return Session(self._backend, self._journal, self._gate, self._prices)

    def remember(self, key: str, value: dict[str, Any]) -> None:
        """Keep a small JSON record about this LLM, beside its replies."""
        self._journal.remember(key, value)

    def recall(self, key: str) -> dict[str, Any] | None:
        return self._journal.recall(key)

    @property
    def _journal(self) -> Journal:
        with self._opening:
            if self._opened is None:
                path = journal_path(self.options.cache_dir) if self.persistent else None
                self._opened = Journal(path, self.identity)
            return self._opened
