"""What a comparison crosses, and how it tests. This module imports no numerical library."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

from shortlist.options import Options, count, option

METRICS = {"macro_f1": "macro-F1", "accuracy": "accuracy"}
NO_LLM = "none"
MIN_MAX = "min-max"  # the paper's decision rule without an LLM
# Where a flag is repeated, Python takes a list, under a name in the plural.
PLURALS = {name: f"{name}s" for name in ("scorer", "llm", "template", "decision", "coverage")}
PLURALS |= {"strategy": "strategies", "split": "splits", "date": "dates"}


def listed(value: Any) -> list[Any]:
    """One value or several, without repeats."""
    several = isinstance(value, list | tuple) or hasattr(value, "__array__")
    values = list(value) if several else [value]
    return [item for at, item in enumerate(values) if item not in values[:at]]


_several = partial(option, kind=list[str], panel="Compared (each can be repeated)")
_crossed = partial(_several, None, check=lambda _, value: listed(value))
_protocol = partial(option, panel="Protocol")


@dataclass(frozen=True)
class CompareOptions(Options):
    scorer: Any = _crossed("As for `fit`. Default: hybrid, lexical and bow-svm.", "NAME")
    llm: Any = _crossed("As for `classify`. No LLM is always compared too.", "SPEC")
    strategy: Any = _crossed("auto (default), compact, conf, all, limit, top-k or nearest.", "NAME")
    template: Any = _crossed("A Jinja template, beside the built-in one.", "FILE")
    decision: Any = _crossed("Default: fused.", "fused|llm")
    coverage: Any = _several("auto", "auto, none, 0.9 or COL=0.8.", "LEVEL")
    split: Any = _crossed("How to split the rows.", "folds|date|thesis")
    folds: int = _protocol(5, "Folds of the cross-validation.", "N", kind=int, check=count)
    sample: int | None = _protocol(None, "Test on N rows in all.", "N", kind=int, check=count)
    date: Any = _protocol(None, "Train on the oldest rows, test on the newest.", "COL")
    stratify: Any = _protocol(None, "Default: the label with the fewest classes.", "COL")
    metric: str = _protocol("macro_f1", "What the recommendation goes by.", choices=(*METRICS,))
    preset: str | None = _protocol(None, "The rules of Randl et al. (2024).", choices=("paper",))


class Setup(NamedTuple):
    """One line of the results. All its fields are names."""

    task: str = ""
    split: str = ""
    scorer: str = ""
    coverage_asked: str = ""
    llm: str = NO_LLM
    strategy: str = ""
    template: str = ""
    decision: str = "scorer"

    @classmethod
    def of(cls, line: Mapping[str, Any]) -> Self:
        return cls(*(line.get(name, "") for name in cls._fields))

    @property
    def use(self) -> tuple[str, ...]:
        """The way in which it uses a fitted model."""
        return self.llm, self.strategy, self.template, self.decision

    def __str__(self) -> str:
        if self.llm == NO_LLM:
            return self.scorer + (f" ({MIN_MAX} rule)" if self.decision == MIN_MAX else "")
        decision = "fused" if self.decision == "fused" else "LLM decides"
        ways = ", ".join(filter(None, [self.strategy, self.template, decision]))
        return f"{self.scorer} + {self.llm} ({ways})"
