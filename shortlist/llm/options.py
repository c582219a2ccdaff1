"""How an LLM is reached, and how much a job may spend on it. It imports nothing heavy."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from shortlist.errors import ShortlistError, option_name
from shortlist.options import Options, count, number, option

FORMS = ("chat", "completion")
MAX_CONCURRENCY = 1000
_RESERVED_PARAMETERS = ("model", "messages", "prompt", "stream")
CAP_PARAMETERS = ("max_tokens", "max_completion_tokens")
_PUBLIC_PARAMETERS = ("reasoning_effort", "reasoning", "thinking", "verbosity", "service_tier")


def private_parameters(request: Mapping[str, Any]) -> dict[str, Any]:
    """Those with text in them. A key may go by any name, so only known ones are let through."""

    def has_text(value: Any) -> bool:
        parts = value.values() if isinstance(value, Mapping) else value
        return isinstance(value, str) or (isinstance(parts, Iterable) and any(map(has_text, parts)))

    return {n: v for n, v in request.items() if n not in _PUBLIC_PARAMETERS and has_text(v)}


def check_url(url: object, source: str) -> None:
    if isinstance(url, str) and ("@" in url or "?" in url):
        # The URL is not quoted, as it may hold a secret.
        raise ShortlistError(
            f"{source} cannot hold a password or a query. Put a key in an environment variable, "
            f"and name that in {option_name('api_key_env')}."
        )
    try:
        parts = urlsplit(str(url))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not isinstance(url, str) or re.search(r"\s", url):
        raise ShortlistError(f"{source} {url!r} is not a URL such as http://localhost:8000/v1.")


def _urls(name: str, value: Any) -> Any:
    if not isinstance(value, Sequence):
        raise ShortlistError(f"{name} must be a URL or a list, not {value!r}.")
    for url in [value] if isinstance(value, str) else value:
        check_url(url, name)
    return value


def check_variable(name: str, value: Any) -> Any:
    if not re.fullmatch(r"[A-Za-z_]\w*", str(value)):
        # The value is not quoted, as it may be the key itself.
        raise ShortlistError(
            f"{name} takes the name of an environment variable, such as GEMINI_API_KEY, "
            "and not the key."
        )
    return value


def _concurrency(name: str, value: Any) -> Any:
    if count(name, value) > MAX_CONCURRENCY:
        raise ShortlistError(f"{name} can be at most {MAX_CONCURRENCY}, not {value}.")
    return int(value)


def _folder(name: str, value: Any) -> Any:
    if not isinstance(value, str | os.PathLike):
        raise ShortlistError(f"{name} must be a folder's path, not {value!r}.")
    return value


def _request(name: str, value: Any) -> Any:
    """A mapping, or the JSON text of one, as the command line gives it."""
    example = '{"reasoning_effort": "low"}'
    try:
        value = json.loads(value) if isinstance(value, str) else value
        if isinstance(value, Mapping):
            json.dumps(dict(value), allow_nan=False, sort_keys=True)
    except (TypeError, ValueError) as error:
        raise ShortlistError(f"{name} must be JSON, such as {example}: {error}.") from None
    if not isinstance(value, Mapping):
        raise ShortlistError(f"{name} must be a mapping such as {example}.")
    for key in value:
        if key in CAP_PARAMETERS:
            cap = option_name("max_reply_tokens")
            raise ShortlistError(f"{name} cannot hold {key!r}. Set {cap}.")
        if key in _RESERVED_PARAMETERS:
            raise ShortlistError(f"{name} cannot hold {key!r}, which Shortlist sets.")
    return value


_of_llm = partial(option, panel="LLM")
_limit = partial(option, None, kind=float, panel="Limits")


@dataclass(frozen=True)
class LLMOptions(Options):
    """Settings for one LLM. docs/llm.md explains them."""

    base_url: str | Sequence[str] | None = _of_llm(
        None,
        "The server; repeat it to spread the calls over several.",
        "URL",
        kind=list[str],
        check=_urls,
    )
    api_key_env: str | None = _of_llm(
        None, "The environment variable that holds the server's key.", "NAME", check=check_variable
    )
    concurrency: int = _of_llm(8, "Requests in flight.", "N", kind=int, check=_concurrency)
    cache_dir: str | os.PathLike[str] | None = _of_llm(
        None,
        "Where replies are recorded. Default: your cache folder.",
        "DIR",
        kind=Path,
        check=_folder,
    )
    max_reply_tokens: int | None = _of_llm(
        None, "The cap on a reply. Raise it for a reasoning model.", "N", kind=int, check=count
    )
    context_window: int | None = _of_llm(
        None,
        "The tokens that the model takes, if the server won't say.",
        "N",
        kind=int,
        check=count,
    )
    timeout: float | None = _of_llm(
        None, "How long to wait for one reply.", "SECONDS", kind=float, check=number()
    )
    form: str = _of_llm("chat", "Which endpoint to call.", choices=FORMS)
    batch: bool = _of_llm(
        False, "Use OpenAI's Batch API: half the price, and up to a day a round.", kind=bool
    )
    batch_dir: str | os.PathLike[str] | None = _of_llm(
        None,
        "Send nothing: write requests.jsonl here, and go on once results.jsonl is there.",
        "DIR",
        kind=Path,
        check=_folder,
    )
    requests_per_minute: float | None = _limit("Keep under this rate.", "N", check=number())
    tokens_per_minute: float | None = _limit("Keep under this rate.", "N", check=number())
    max_requests: int | None = _limit(
        "Stop, resumably, after this many requests.",
        "N",
        kind=int,
        check=number(whole=True, zero=True),
    )
    max_cost: float | None = _limit(
        "Stop, resumably, at this cost.", "DOLLARS", check=number(zero=True)
    )
    input_price: float | None = _limit(
        "For a million prompt tokens, if not a listed price.", "DOLLARS", check=number(zero=True)
    )
    output_price: float | None = _limit(
        "For a million reply tokens.", "DOLLARS", check=number(zero=True)
    )
    request: Mapping[str, Any] | None = _of_llm(
        None, "Further request parameters, as a JSON object.", "JSON", check=_request
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.input_price is None) != (self.output_price is None):
            both = f"{option_name('input_price')} and {option_name('output_price')}"
            raise ShortlistError(f"Give both {both} (dollars a million tokens), or neither.")
        if self.batch and self.batch_dir:
            both = f"{option_name('batch')} or {option_name('batch_dir')}"
            raise ShortlistError(f"Give {both}, not both.")
        if self.batch and len(self.base_urls) > 1:
            raise ShortlistError(f"{option_name('batch')} takes one {option_name('base_url')}.")

    @property
    def batched(self) -> bool:
        return bool(self.batch or self.batch_dir)

    @property
    def base_urls(self) -> tuple[str, ...]:
        return (self.base_url,) if isinstance(self.base_url, str) else tuple(self.base_url or ())
