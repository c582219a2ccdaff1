"""The LLMs."""

import sys
from typing import Any

from shortlist.errors import ShortlistError, require_extra
from shortlist.llm.backends.base import Backend
from shortlist.llm.options import LLMOptions

_SPECS = "local, local:HF_ID_OR_DIR, vllm:MODEL, openai:MODEL or langchain:PROVIDER:MODEL"


def open_backend(spec: Any, options: LLMOptions) -> Backend:
    """The backend that a spec names. Each is imported only when it is named."""
    if isinstance(spec, str):
        return _from_string(spec, options)
    # Whoever holds a LangChain model has imported LangChain.
    runnables = sys.modules.get("langchain_core.runnables.base")
    if runnables and isinstance(spec, runnables.Runnable):
        from shortlist.llm.backends.langchain import LangChainBackend

        return LangChainBackend(spec, options)
    if callable(spec) and not isinstance(spec, type):
        from shortlist.llm.backends.function import FunctionBackend

        return FunctionBackend(spec, options)
    raise ShortlistError(
        f"A {type(spec).__name__} is not an LLM. Give a LangChain chat model, a function from "
        f"prompt to reply, or one of: {_SPECS}."
    )


def _from_string(spec: str, options: LLMOptions) -> Backend:
    kind, _, model = (part.strip() for part in spec.partition(":"))
    if kind == "local":
        require_extra("local", "torch", "transformers")
        from shortlist.llm.backends.local import DEFAULT_MODEL, LocalBackend

        return LocalBackend(model or DEFAULT_MODEL, options)
    if kind not in ("openai", "vllm", "langchain"):
        raise ShortlistError(f"Unknown LLM {spec!r}. Choose one of: {_SPECS}.")
    if not model:
        raise ShortlistError(f"The LLM {spec!r} names no model. Write one of: {_SPECS}.")
    if kind == "langchain":
        require_extra("langchain", "langchain")
        from shortlist.llm.backends.langchain_named import NamedLangChainBackend

        return NamedLangChainBackend(model, options)
    from shortlist.llm.backends.http import OpenAIBackend, VLLMBackend

    return (VLLMBackend if kind == "vllm" else OpenAIBackend)(model, options)
