"""What every LLM backend takes and gives, and the simplest backend: a function."""

import hashlib
import inspect
import json
import os
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.llm.background import in_daemon_thread, on_callers_loop
from shortlist.llm.options import LLMOptions

# Room for a free-text reply where the backend needs a cap and the user set none.
FREE_REPLY_TOKENS = 64
# Room for what a chat template adds around a prompt.
CHAT_TOKENS = 64
# A shorter value is a stand-in such as EMPTY, and hiding it everywhere would garble words.
SHORTEST_KEY = 8
_SECRET_NAME = "API_?KEY|ADMIN_KEY|TOKEN$|SECRET"
_LONGEST_MESSAGE = 400
_LETTERS_AND_SPACE = f"{string.ascii_letters} ".encode()


@dataclass(frozen=True, slots=True)
class Field:
    """One part of a question's answer."""

    name: str
    choices: tuple[str, ...]
    several: bool = False  # a list of any of the choices, and not just one


@dataclass(frozen=True, slots=True)
class Question:
    prompt: str
    # The reply is held to these where the backend can do that. Empty asks for free text.
    choices: tuple[str, ...] = ()
    # In place of choices: the reply is held to a JSON object with these keys.
    fields: tuple[Field, ...] = ()
    # Never sent. A higher one sets aside what was recorded before a server's model changed.
    generation: int = 0

    @property
    def labels(self) -> tuple[str, ...]:
        """The choices, or those of all fields together."""
        return self.choices or tuple(choice for field in self.fields for choice in field.choices)

    @property
    def longest_replies(self) -> tuple[str, ...]:
        """What a token cap must leave room for: the choices, or the longest object of fields."""
        if not self.fields:
            return self.choices
        longest = {
            field.name: field.choices if field.several else max(field.choices, key=len, default="")
            for field in self.fields
        }
        return (json.dumps(longest, indent=2),)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    # log P(choice | prompt), one a choice, where the backend can score whole choices.
    log_likelihoods: tuple[float, ...] | None = None
    # "", or empty_reply, truncated, refused, too_long, timeout or server_error.
    failure: str = ""
    prompt_tokens: int = 0
    reply_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Call:
    """What a backend gets from the job that is asking."""

    note: Callable[[str], None]  # tells the user something, once however often it is called
    config: Any = None  # the caller's LangChain RunnableConfig


@dataclass(eq=False)
class RequestFailed(Exception):
    """One request got no reply. The job decides whether the row or the server is to blame."""

    cause: str
    failure: str = "server_error"
    retry: bool = False
    wait: float | None = None  # the seconds that the server asks for
    rate_limited: bool = False
    retried: bool = False  # the backend's own client has already retried in vain
    tokens: tuple[int, int] = (0, 0)  # of the prompt and of a reply that broke off, both billed


class AskAgain(Exception):
    """The backend has given up something that the server refused, and can be asked at once."""


class Backend(ABC):
    """One way to reach an LLM. It needs a `name` and `ask`, and constructing one sends nothing."""

    name = "custom"
    options = LLMOptions()
    persistent = False  # whether `describe` can be trusted, so that replies are kept on disk
    remote = False  # whether a request that takes far longer than the others has been lost
    traces_itself = False  # whether `ask` reports to LangChain's callbacks
    built_in = False  # otherwise it runs on the event loop of an async caller
    structured = False  # whether a reply can be held to the schema of a question's fields
    takes_batches = False
    max_concurrency: int | None = None

    @abstractmethod
    async def ask(self, question: Question, call: Call) -> Reply:
        """Make one request. Raise RequestFailed, AskAgain or, if no row can succeed, JobStopped."""

    def describe(self) -> dict[str, Any]:
        """All that determines a reply, besides the question and the token cap. Never a key."""
        return {"model": self.name}

    async def prepare(self) -> None:  # noqa: B027
        """Do any slow set-up, so that it does not count against a request's time."""

    def count_tokens(self, text: str) -> int:
        return estimate_tokens(text)

    def context_window(self, offline: bool) -> int | None:
        return None

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        """The token cap of a request, given its question's `longest_replies`."""
        return self.options.max_reply_tokens

    def reply_room(self, choices: Sequence[str]) -> int:
        """The tokens of the context window that a prompt must leave free."""
        longest = max(map(self.count_tokens, choices), default=0)
        return CHAT_TOKENS + (self.reply_cap(choices) or FREE_REPLY_TOKENS + longest)

    def price_listing(self) -> dict[str, Any] | None:
        """The arguments under which genai-prices lists this model."""
        return None

    def refuse_options(self, given: LLMOptions, *more: str) -> None:
        """Refuse the options of a server, and any `more`, which this backend would ignore."""
        for name in ("base_url", "api_key_env", "request", *more):
            if getattr(given, name) and getattr(given, name) != getattr(Backend.options, name):
                raise ShortlistError(
                    f"{option_name(name)} does not apply to {self.name}. Leave it out, or name "
                    "a server's model as openai:MODEL or vllm:MODEL."
                )


class FunctionBackend(Backend):
    """Not persistent: nothing shows that a function of the same name gives the same replies."""

    built_in = True

    def __init__(self, function: Callable[[str], Any], options: LLMOptions) -> None:
        self.options, self._function = options, function
        self.name = f"function:{getattr(function, '__name__', type(function).__name__)}"
        self.refuse_options(options)

    async def ask(self, question: Question, call: Call) -> Reply:
        try:
            if inspect.iscoroutinefunction(self._function):
                text = self._function(question.prompt)
            else:
                text = await in_daemon_thread(lambda: self._function(question.prompt))
            if inspect.isawaitable(text):
                text = await on_callers_loop(text)
        except (JobStopped, ShortlistError):
            raise
        except Exception as error:
            failure = "timeout" if isinstance(error, TimeoutError) else "server_error"
            cause = redact(f"it raised {type(error).__name__}: {error}")
            raise RequestFailed(cause, failure) from None
        text = "" if text is None else str(text)
        failure = "" if text.strip() else "empty_reply"
        return Reply(text, None, failure, estimate_tokens(question.prompt), estimate_tokens(text))


def estimate_tokens(text: str) -> int:
    """Errs high: English runs at about four bytes a token, digits and other scripts far denser."""
    data = text.encode(errors="replace")
    words = len(data) - len(data.translate(None, _LETTERS_AND_SPACE))
    return -(-words // 3) + len(data) - words


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda _: None)
    return hashlib.sha256(text.encode()).hexdigest()


def redact(message: str, keys: Sequence[str] = ()) -> str:
    """One printable line of someone else's message, without any key that it echoes."""
    ambient = [v.strip() for name, v in os.environ.items() if re.search(_SECRET_NAME, name)]
    message = hide(message, [*keys, *ambient])
    for key in filter(None, keys):
        message = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", message)
    message = re.sub(r"\bsk-[\w*.-]{4,}|(?<=Bearer )\S+", "[key]", message)[:_LONGEST_MESSAGE]
    return " ".join("".join(c if c.isprintable() else " " for c in message).split()).rstrip(".")


def hide(text: str, keys: Sequence[str]) -> str:
    for key in keys:
        if len(key) >= SHORTEST_KEY:
            text = text.replace(key, "[key]")
    return text
