"""The parameters of `shortlist.load`, turned into a model and an LLM."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from shortlist.errors import require_choice
from shortlist.llm.options import LLMOptions
from shortlist.model.file import load_model
from shortlist.model.model import Model
from shortlist.options import FitOptions, PromptOptions

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

_OWN_LLM_PARAMETERS = ("base_url", "concurrency", "cache_dir")
PARAMETERS = (
    *FitOptions.declared(),
    *PromptOptions.declared(),
    *("llm", "llm_options", *_OWN_LLM_PARAMETERS),
)


def llm_options_of(parameters: Mapping[str, Any]) -> LLMOptions:
    nested = dict(parameters.get("llm_options") or {})
    for name in nested:
        require_choice("LLM option", name, LLMOptions.declared())
    return LLMOptions.of({**parameters, **nested})


def open_llm(spec: Any, options: LLMOptions) -> "LLM | None":
    if spec is None or (isinstance(spec, str) and spec == "none"):
        return None
    from shortlist.llm.client import LLM

    return spec if isinstance(spec, LLM) else LLM(spec, options)


def load_with(path: str | PathLike[str], parameters: Mapping[str, Any]) -> Model:
    """A saved model, with those of `parameters` applied that bear on it."""
    for name in parameters:
        require_choice("parameter", name, PARAMETERS)
    return load_model(path, **{n: v for n, v in parameters.items() if n in FitOptions.declared()})
