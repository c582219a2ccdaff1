"""What every LLM backend takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.llm.options import LLMOptions

# Room for a free-text reply where the backend needs a cap and the user set none.
FREE_REPLY_TOKENS = 64
# Room for what a chat template adds around a prompt.
CHAT_TOKENS = 64


@dataclass(frozen=True, slots=True)
class Question:
    prompt: str
    # The reply is held to these where the backend can do that. Empty asks for free text.
    choices: tuple[str, ...] = ()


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

    # Tells the user something, once however often it is called.
    note: Callable[[str], None]
    # The caller's LangChain RunnableConfig.
    config: Any = None


class RequestFailed(Exception):
    """One request got no reply. The job decides whether the row or the server is to blame."""

    def __init__(
        self,
        cause: str,
        *,
        failure: str = "server_error",
        retry: bool = False,
        wait: float | None = None,
        rate_limited: bool = False,
    ) -> None:
        super().__init__(cause)
        self.failure = failure
        self.retry = retry
        self.wait = wait
        self.rate_limited = rate_limited
        # Set where the backend's own client has already retried in vain.
        self.retried = False


class AskAgain(Exception):
    """The backend has given up something that the server refused, and can be asked at once."""


class Backend(ABC):
    """One way to reach an LLM. Constructing one loads nothing and sends nothing."""

    name: str
    # Whether `identity` is trustworthy enough for replies to be kept on disk.
    persistent = True
    # Whether a request that takes far longer than the others has been lost on the way.
    remote = False
    # Whether `ask` reports to LangChain's callbacks by itself.
    traces_itself = False
    # The most questions that it can work on at once, if it has such a limit.
    max_concurrency: int | None = None

    def __init__(self, options: LLMOptions) -> None:
        self.options = options

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """All that determines a reply, besides the question and the token cap. Never a key."""

    @abstractmethod
    async def ask(self, question: Question, call: Call) -> Reply:
        """Make one request. Raise RequestFailed, AskAgain or, if no row can succeed, JobStopped."""

    def refuse_options(self, *names: str) -> None:
        """Refuse options that this backend would otherwise ignore."""
        for name in names:
            if getattr(self.options, name):
                raise ShortlistError(
                    f"{name} does not apply to {self.name}. Leave it out, or name a server's "
                    "model as openai:MODEL or vllm:MODEL."
                )

    async def prepare(self) -> None:  # noqa: B027
        """Do any slow set-up, so that it does not count against a request's time."""

    def count_tokens(self, text: str) -> int:
        return estimate_tokens(text)

    def context_window(self, offline: bool) -> int | None:
        return None

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        """The token cap that a request with these choices carries."""
        return self.options.max_reply_tokens

    def reply_room(self, choices: Sequence[str]) -> int:
        """The tokens of the context window that a prompt must leave free."""
        longest = max(map(self.count_tokens, choices), default=0)
        return CHAT_TOKENS + (self.reply_cap(choices) or FREE_REPLY_TOKENS + longest)

    def price_listing(self) -> dict[str, str] | None:
        """The arguments under which genai-prices lists this model."""
        return None


_LETTERS_AND_SPACE = b" abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def estimate_tokens(text: str) -> int:
    """Errs high: English runs at about four bytes a token, digits and other scripts far denser."""
    data = text.encode(errors="replace")
    words = len(data) - len(data.translate(None, _LETTERS_AND_SPACE))
    return -(-words // 3) + len(data) - words
