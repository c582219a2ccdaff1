"""An LLM, however it is reached."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from shortlist.errors import ShortlistError, option_name
from shortlist.llm.backends import open_backend
from shortlist.llm.backends.base import digest
from shortlist.llm.journal import Journal, journal_path
from shortlist.llm.options import LLMOptions, private_parameters
from shortlist.llm.sender import Gate, Sender
from shortlist.llm.session import Session
from shortlist.llm.usage import Usage


class LLM:
    """An LLM and its journal. Constructing one loads no model and sends nothing.

    `spec` is a name such as `openai:MODEL`, a Backend, a LangChain chat model or a function.
    """

    def __init__(self, spec: Any, options: LLMOptions | None = None) -> None:
        self._spec, self.options = spec, options or LLMOptions()
        self._set_up()
        self.name = self._backend.name
        # Whether replies are kept on disk. Otherwise they last as long as this object.
        self.persistent = self._backend.persistent
        # Whether a reply can be held to the schema of a question's fields.
        self.structured = self._backend.structured
        if self.options.batched and not self._backend.takes_batches:
            raise ShortlistError(
                f"{option_name('batch' if self.options.batch else 'batch_dir')} does not apply to "
                f"{self.name}. Name the model as openai:MODEL or vllm:MODEL."
            )
        if self.options.max_cost is not None and self._rates is None:
            raise ShortlistError(
                f"{option_name('max_cost')} needs a price, and none is known for {self.name}. Give "
                f"{option_name('input_price')} and {option_name('output_price')} (dollars a "
                f"million tokens), or use {option_name('max_requests')}."
            )

    def _set_up(self) -> None:
        self._process_id = os.getpid()
        self._backend = open_backend(self._spec, self.options)
        self._gate = Gate(self._backend, self.options)
        vars(self).pop("_journal", None)

    def with_options(self, options: LLMOptions) -> "LLM":
        return LLM(self._spec, options)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy opens connections of its own, and reads its key from its own environment.
        return LLM, (self._spec, self.options)

    def __repr__(self) -> str:
        return f"LLM({self.name!r})"

    @cached_property
    def identity(self) -> str:
        """All that determines a reply, besides the question and the token cap. Never a key."""
        described = dict(self._backend.describe())
        if isinstance(request := described.get("request"), dict):
            private = private_parameters(request).items()
            described["request"] = request | {n: f"sha256:{digest(v)}" for n, v in private}
        return json.dumps(described, sort_keys=True)

    def count_tokens(self, text: str) -> int:
        """Exact for an embedded model, and otherwise an estimate that errs high."""
        return self._backend.count_tokens(text)

    def prompt_limit(self, choices: Sequence[str] = (), offline: bool = False) -> int | None:
        """The tokens that a prompt may take, if known. With `offline`, no server is asked."""
        offline = offline or self.options.batched
        window = self.options.context_window or self._backend.context_window(offline)
        return None if window is None else max(0, window - self._backend.reply_room(choices))

    def price(self, prompt_tokens: int, reply_tokens: int) -> float | None:
        """In dollars, or None where no price is known."""
        if not (rates := self._rates):
            return None
        cost = (prompt_tokens * rates[0] + reply_tokens * rates[1]) / 1e6
        return cost / 2 if self.options.batched else cost

    def session(self, usage: Usage | None = None, on_trial: bool = False) -> Session:
        """Given the `usage` of an earlier session, it goes on with those counts and that budget."""
        if self._process_id != os.getpid():
            # A forked child cannot use its parent's connections.
            self._set_up()
        sender = Sender(self._gate, self.price, usage or Usage(cost=self.price(0, 0)))
        sender.on_trial = on_trial
        if self.options.batched:
            from shortlist.llm.batches import BatchSession

            return BatchSession(sender, self._journal)
        return Session(sender, self._journal)

    def remember(self, key: str, value: dict[str, Any]) -> None:
        """Keep a small JSON record about this LLM, beside its replies."""
        self._journal.remember(key, value)

    def recall(self, key: str) -> dict[str, Any] | None:
        return self._journal.recall(key)

    @cached_property
    def _journal(self) -> Journal:
        path = journal_path(self.options.cache_dir) if self.persistent else None
        # The journal keeps only hashes, so it can take the request parameters as they are.
        return Journal(path, json.dumps(self._backend.describe(), sort_keys=True))

    @cached_property
    def _rates(self) -> tuple[float, float] | None:
        """Dollars a million prompt and reply tokens: the user's, or those of genai-prices."""
        if self.options.input_price is not None and self.options.output_price is not None:
            return self.options.input_price, self.options.output_price
        if (listing := self._backend.price_listing()) is None:
            return None
        import genai_prices

        try:
            # An ordinary prompt: a sum over many must not reach the dearer tier of a long one.
            tokens = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
            price = genai_prices.calc_price(tokens, **listing)
        except LookupError:
            return None
        return float(price.input_price * 1000), float(price.output_price * 1000)
