"""The ways to reach an LLM. For one of your own, subclass `Backend`."""

import sys
from pkgutil import resolve_name
from typing import Any

from shortlist.errors import ShortlistError, require_extra
from shortlist.llm.backends.base import Backend, FunctionBackend, Question, Reply, RequestFailed
from shortlist.llm.options import LLMOptions

__all__ = ["Backend", "Question", "Reply", "RequestFailed", "open_backend"]

# A spec's first word: its class, which is imported only when named, and the modules of its extra.
BACKENDS = {
    "local": ("local:LocalBackend", "torch", "transformers"),
    "vllm": ("http:VLLMBackend",),
    "openai": ("http:OpenAIBackend",),
    "langchain": ("langchain:NamedLangChainBackend", "langchain"),
}
_SPECS = "local, local:HF_ID_OR_DIR, vllm:MODEL, openai:MODEL or langchain:PROVIDER:MODEL"


def open_backend(spec: Any, options: LLMOptions) -> Backend:
    if isinstance(spec, Backend):
        spec.refuse_options(options, "form", "max_reply_tokens")
        return spec
    if isinstance(spec, str):
        kind, _, model = (part.strip() for part in spec.partition(":"))
        if kind not in BACKENDS:
            raise ShortlistError(f"Unknown LLM {spec!r}. Choose one of: {_SPECS}.")
        if not model and kind != "local":
            raise ShortlistError(f"The LLM {spec!r} names no model. Write one of: {_SPECS}.")
        path, *modules = BACKENDS[kind]
        require_extra(kind, *modules)
        return resolve_name(f"{__name__}.{path}")(model, options)
    # Whoever holds a LangChain model has imported LangChain.
    runnables = sys.modules.get("langchain_core.runnables.base")
    if runnables and isinstance(spec, runnables.Runnable):
        return resolve_name(f"{__name__}.langchain:LangChainBackend")(spec, options)
    if callable(spec) and not isinstance(spec, type):
        return FunctionBackend(spec, options)
    raise ShortlistError(
        f"A {type(spec).__name__} is not an LLM. Give a Backend, a LangChain chat model, a "
        f"function from prompt to reply, or one of: {_SPECS}."
    )
