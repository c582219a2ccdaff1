"""How an LLM is reached, and how much a job may spend on it."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any
from urllib.parse import urlsplit

from shortlist.errors import ShortlistError, require_choice

FORMS = ("chat", "completion")
MAX_CONCURRENCY = 1000

_COUNTS = ("concurrency", "max_reply_tokens", "context_window", "max_requests")
_AMOUNTS = ("timeout", "requests_per_minute", "tokens_per_minute")
_DOLLARS = ("max_cost", "input_price", "output_price")
_MAY_BE_ZERO = ("max_requests", *_DOLLARS)
_RESERVED_PARAMETERS = ("model", "messages", "prompt", "stream")
_CAP_PARAMETERS = ("max_tokens", "max_completion_tokens")


@dataclass(frozen=True)
class LLMOptions:
    """Settings for one LLM. docs/backends.md describes each."""

    base_url: str | Sequence[str] | None = None
    api_key_env: str | None = None
    concurrency: int = 8
    cache_dir: str | os.PathLike[str] | None = None
    max_reply_tokens: int | None = None
    context_window: int | None = None
    timeout: float | None = None
    form: str = "chat"
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    max_requests: int | None = None
    max_cost: float | None = None
    input_price: float | None = None
    output_price: float | None = None
    request: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require_choice("form", self.form, FORMS)
        for name in (*_COUNTS, *_AMOUNTS, *_DOLLARS):
            self._check_number(name)
        if self.concurrency > MAX_CONCURRENCY:
            raise ShortlistError(
                f"concurrency can be at most {MAX_CONCURRENCY}, not {self.concurrency}."
            )
        if (self.input_price is None) != (self.output_price is None):
            raise ShortlistError(
                "Give both input_price and output_price (dollars a million tokens), or neither."
            )
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise ShortlistError(f"cache_dir must be a folder's path, not {self.cache_dir!r}.")
        if not isinstance(self.base_url, Sequence | None):
            raise ShortlistError(f"base_url must be a URL or a list, not {self.base_url!r}.")
        for url in self.base_urls:
            check_url(url, "base_url")
        name_of_key = self.api_key_env
        if name_of_key is not None and not re.fullmatch(r"[A-Za-z_]\w*", str(name_of_key)):
            # The value is not quoted, as it may be the key itself.
            raise ShortlistError(
                "api_key_env takes the name of an environment variable, such as GEMINI_API_KEY, "
                "and not the key."
            )
        self._check_request()

    @property
    def base_urls(self) -> tuple[str, ...]:
        return (self.base_url,) if isinstance(self.base_url, str) else tuple(self.base_url or ())

    def _check_number(self, name: str) -> None:
        value = getattr(self, name)
        if value is None and name != "concurrency":
            return
        whole, zero_is_fine = name in _COUNTS, name in _MAY_BE_ZERO
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not is_number or not 0 <= float(value) < math.inf or (value == 0 and not zero_is_fine):
            kind = "a whole number" if whole else "a number"
            least = "of 0 or more" if zero_is_fine else "above 0"
            raise ShortlistError(f"{name} must be {kind} {least}, not {value!r}.")
        # NumPy's numbers, as a grid search passes them, cannot be written as JSON.
        object.__setattr__(self, name, int(value) if whole else float(value))

    def _check_request(self) -> None:
        if self.request is None:
            return
        example = '{"reasoning_effort": "low"}'
        if not isinstance(self.request, Mapping):
            raise ShortlistError(f"request must be a mapping such as {example}.")
        try:
            json.dumps(dict(self.request), allow_nan=False, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ShortlistError(f"request must be JSON, such as {example}: {error}.") from None
        for name in self.request:
            if name in _CAP_PARAMETERS:
                raise ShortlistError(f"request cannot hold {name!r}. Set max_reply_tokens.")
            if name in _RESERVED_PARAMETERS:
                raise ShortlistError(f"request cannot hold {name!r}, which Shortlist sets.")


def check_url(url: object, source: str) -> None:
    if isinstance(url, str) and ("@" in url or "?" in url):
        # The URL is not quoted, as it may hold a secret.
        raise ShortlistError(
            f"{source} cannot hold a password or a query. Put a key in an environment variable, "
            "and name that in api_key_env."
        )
    try:
        parts = urlsplit(str(url))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not isinstance(url, str) or re.search(r"\s", url):
        raise ShortlistError(f"{source} {url!r} is not a URL such as http://localhost:8000/v1.")
