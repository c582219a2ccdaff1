"""What can be chosen when a fitted model is used. Imports no numerical library."""

from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike

from shortlist.errors import ShortlistError, require_choice

CHOICES = {
    "strategy": ("conf", "all", "limit", "top-k", "nearest"),
    "shots": ("similar", "random"),
    "shot_order": ("first", "last"),
    "reply": ("constrained", "free"),
    "decision": ("fused", "llm"),
    "ask": ("doubtful", "all"),
}


@dataclass(frozen=True)
class Settings:
    strategy: str = "conf"
    shots: str = "similar"
    shot_order: str = "last"
    top_k: int = 5
    max_classes: int | None = 20
    max_prompt_tokens: int | None = None
    template: str | PathLike[str] | None = None
    reply: str = "constrained"
    decision: str = "fused"
    ask: str = "doubtful"
    max_error: float | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        for name in ("top_k", "max_classes", "max_prompt_tokens"):
            value = getattr(self, name)
            optional = value is None and name != "top_k"
            if not optional and not (isinstance(value, Integral) and int(value) > 0):
                raise ShortlistError(f"{name} must be a whole number above 0, not {value!r}.")
        if self.max_error is not None:
            require_share("max_error", self.max_error, "0.05")


def require_share(option: str, value: object, example: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ShortlistError(
            f"{option} must be a number above 0 and below 1, such as {example}, not {value!r}."
        )
    return float(value)
