"""What every LLM backend takes and gives."""

from dataclasses import dataclass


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
