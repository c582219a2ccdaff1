"""What a comparison crosses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from shortlist.errors import ShortlistError
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from shortlist.options import PromptOptions

NO_LLM = "none"
MIN_MAX = "min-max"  # the paper's decision rule without an LLM
_SERVED = ("openai:", "vllm:", "langchain:")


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

    def __str__(self) -> str:
        if self.llm == NO_LLM:
            return self.scorer + (f" ({MIN_MAX} rule)" if self.decision == MIN_MAX else "")
        decision = "fused" if self.decision == "fused" else "LLM decides"
        ways = ", ".join(filter(None, [self.strategy, self.template, decision]))
        return f"{self.scorer} + {self.llm} ({ways})"


def llm_uses(
    base: PromptOptions, llms: Sequence[str], strategies: Any, templates: Any, decisions: Any
) -> dict[Setup, PromptOptions]:
    """The ways to use a fitted model, with no LLM first. The built-in template is always tried."""
    uses, by_name = {Setup(): base}, named(listed(strategies) or [base.strategy])
    crossed = by_name, ["", *map(str, listed(templates))], listed(decisions) or [base.decision]
    for llm, strategy, template, decision in product(llms, *crossed):
        use = Setup(llm=llm, strategy=strategy, template=template, decision=decision)
        options = {
            "strategy": by_name[strategy],
            "template": template or None,
            "decision": decision,
        }
        uses[use] = replace(base, **options)
    return uses


def open_llms(specs: Any, parameters: dict[str, Any]) -> dict[str, LLM]:
    specs = [spec for spec in listed(specs) if spec not in (None, NO_LLM)]
    shared = {name: parameters[name] for name in ("base_url", "concurrency", "cache_dir")}
    try:
        options = embedded = LLMOptions(**shared | dict(parameters["llm_options"] or {}))
    except TypeError as error:
        raise ShortlistError(f"Unknown LLM option: {error}.") from None
    served = [spec for spec in specs if isinstance(spec, str) and spec.startswith(_SERVED)]
    if served:  # the server's options are then not meant for an embedded LLM beside it
        embedded = replace(options, base_url=None, api_key_env=None, request=None)
    llms = [
        s if isinstance(s, LLM) else LLM(s, options if s in served else embedded) for s in specs
    ]
    names = [s if isinstance(s, str) else llm.name for s, llm in zip(specs, llms, strict=True)]
    return named(llms, names)


def named(values: list[Any], names: Sequence[str] = ()) -> dict[str, Any]:
    """Each value under a name of its own. By default, an object is named after its class."""
    names = names or [v if isinstance(v, str) else type(v).__name__ for v in values]
    return {
        f"{name} ({names[: at + 1].count(name)})" if names.count(name) > 1 else name: values[at]
        for at, name in enumerate(names)
    }


def listed(value: Any) -> list[Any]:
    """One value or several, without repeats."""
    values = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    return [item for at, item in enumerate(values) if item not in values[:at]]
