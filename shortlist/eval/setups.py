"""What a comparison crosses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from os import PathLike
from typing import Any

from shortlist.classifier import ShortlistClassifier
from shortlist.errors import ShortlistError
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from shortlist.model.coverage import Request
from shortlist.options import PromptOptions
from shortlist.prompting.render import PromptTemplate
from shortlist.scorers import make_scorer

DEFAULT_SCORERS = ("hybrid", "lexical", "bow-svm")
NO_LLM = "none"
TOP_CLASS, MIN_MAX = "scorer", "min-max"  # the decision rules that take no LLM
_SERVED = ("openai:", "vllm:", "langchain:")


@dataclass(frozen=True)
class Setup:
    """One line of the results. All its fields are names."""

    task: str
    split: str
    scorer: str
    coverage_asked: str
    llm: str = NO_LLM
    strategy: str = ""
    template: str = ""
    decision: str = TOP_CLASS

    def __str__(self) -> str:
        if self.llm == NO_LLM:
            return self.scorer + (f" ({MIN_MAX} rule)" if self.decision == MIN_MAX else "")
        decision = "fused" if self.decision == "fused" else "LLM decides"
        ways = ", ".join(filter(None, [self.strategy, self.template, decision]))
        return f"{self.scorer} + {self.llm} ({ways})"


SETUP_COLUMNS = [field.name for field in fields(Setup)]


@dataclass(frozen=True)
class Asking:
    """One way to use a fitted model."""

    llm: str = NO_LLM
    strategy: str = ""
    template: str = ""
    decision: str = TOP_CLASS

    def setup(self, task: str, split: str, scorer: str, request: Request) -> Setup:
        return Setup(task, split, scorer, level_name(request), **vars(self))

    def settings(self) -> dict[str, Any]:
        if self.llm == NO_LLM:
            return {}
        template = self.template or None
        return {"strategy": self.strategy, "template": template, "decision": self.decision}


def level_name(request: Request) -> str:
    return str(request or "none")


def askings(
    llms: Sequence[str],
    strategies: Sequence[str],
    templates: Sequence[str | PathLike[str]],
    decisions: Sequence[str],
    multi_label: bool,
) -> list[Asking]:
    """No LLM comes first. Every strategy gets the built-in template, and each of the user's."""
    for strategy, decision in product(strategies, decisions):
        PromptOptions(strategy=strategy, decision=decision)
    for template in templates:
        PromptTemplate(template, multi_label)
    crossed = product(llms, strategies, ["", *map(str, templates)], decisions)
    return [Asking(), *(Asking(*choice) for choice in crossed)]


def named_scorers(specs: Sequence[Any]) -> dict[str, Any]:
    for spec in specs:
        make_scorer(spec)  # refuses a wrong name before any slow work
    names = [spec if isinstance(spec, str) else type(spec).__name__ for spec in specs]
    return dict(zip(_distinct(names), specs, strict=True))


def named_llms(specs: Sequence[Any], clf: ShortlistClassifier) -> dict[str, LLM]:
    specs = [spec for spec in specs if spec is not None and spec != NO_LLM]
    shared = {name: getattr(clf, name) for name in ("base_url", "concurrency", "cache_dir")}
    try:
        options = LLMOptions(**shared | dict(clf.llm_options or {}))
    except TypeError as error:
        raise ShortlistError(f"Unknown LLM option: {error}.") from None
    served = [isinstance(spec, str) and spec.startswith(_SERVED) for spec in specs]
    # Beside a served LLM, the server's options are not meant for an embedded one.
    embedded = replace(options, base_url=None, api_key_env=None, request=None)
    llms = [
        spec
        if isinstance(spec, LLM)
        else LLM(spec, options if is_served or not any(served) else embedded)
        for spec, is_served in zip(specs, served, strict=True)
    ]
    names = [s if isinstance(s, str) else llm.name for s, llm in zip(specs, llms, strict=True)]
    return dict(zip(_distinct(names), llms, strict=True))


def _distinct(names: list[str]) -> Iterator[str]:
    for place, name in enumerate(names):
        yield f"{name} ({names[: place + 1].count(name)})" if names.count(name) > 1 else name
