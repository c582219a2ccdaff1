"""Any LangChain chat model as an LLM, and LangChain's callbacks for the other backends."""

import inspect
import json
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import ensure_config, get_async_callback_manager_for_config

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.llm.backends.base import Call, Question, Reply, RequestFailed, digest, redact
from shortlist.llm.backends.errors import ServerError, connection_failure, error_within
from shortlist.llm.backends.hosted import (
    CONSTRAINT,
    Credentials,
    HostedBackend,
    is_loopback,
    openai_home,
)
from shortlist.llm.background import in_daemon_thread
from shortlist.llm.options import LLMOptions

_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
# Fields of a model that are secret, or that do not change what it replies.
_NOT_IDENTITY = "key|secret|password|credential|_token$|timeout|retries|client|^(tags|metadata)$"
_STATUS_OF = {
    exceptions.ModelAuthenticationError: 401,
    exceptions.ModelPermissionDeniedError: 403,
    exceptions.ModelInvalidRequestError: 400,
    exceptions.ModelNotFoundError: 404,
    exceptions.ModelRateLimitError: 429,
    exceptions.ModelAPIError: 500,
}


class LangChainBackend(HostedBackend):
    """A model that the user has built. Its settings, retries among them, stay as they are."""

    traces_itself = True
    _key_advice = "Check the key that the LangChain model was given."
    _model: Any = None
    _url = ""
    # The parameters that Shortlist built the model with, and so may give up.
    _sent: Sequence[str] = ()

    def __init__(self, model: Any, options: LLMOptions) -> None:
        super().__init__("", options)
        self._adopt(model)
        if options.form != "chat":
            raise ShortlistError(f"{self.name} takes only {option_name('form', 'chat')}.")

    def _adopt(self, model: Any) -> None:
        names = [getattr(model, field, None) for field in ("model_name", "model", "model_id")]
        self._model_id = next((name for name in names if isinstance(name, str)), "")
        self.name = ":".join(filter(None, ["langchain", type(model).__name__, self._model_id]))
        self.refuse_options(self.options)
        fields = type(model).model_fields if isinstance(model, BaseChatModel) else {}
        self._cap_field = next((field for field in _CAP_FIELDS if field in fields), None)
        if self._cap_field and self.options.max_reply_tokens:
            model = model.model_copy(update={self._cap_field: self.options.max_reply_tokens})
        self._model = model
        self.structured = isinstance(model, BaseChatModel) and _has_structured_output(type(model))
        self._cap = getattr(model, self._cap_field) if self._cap_field else None
        clients = (getattr(model, name, None) for name in ("root_client", "_client"))
        self._url = str(next(filter(None, (getattr(c, "base_url", "") for c in clients)), ""))
        # Only a provider's own class is known to reply as its fields say.
        package = type(model).__module__.partition(".")[0]
        from_provider = package.startswith("langchain_") and package != "langchain_core"
        self.persistent = bool(fields and self._model_id and from_provider)
        # The job retries only for a model that does not.
        self.remote = self.persistent and getattr(model, "max_retries", 0) == 0
        values = (getattr(model, field) for field in fields)
        secrets = [v.get_secret_value() for v in values if hasattr(v, "get_secret_value")]
        self._keys = [secret for secret in secrets if isinstance(secret, str)]
        self._is_ollama = package == "langchain_ollama"
        self._window = getattr(model, "num_ctx", None)
        given = [getattr(model, name, "") for name in ("model_fields_set", "client_kwargs")]
        if not re.search("proxy|http_client", str(given)):
            _bypass_proxy(model)

    def describe(self) -> dict[str, Any]:
        if not self.persistent:
            return super().describe()
        settings = {
            field: getattr(self._model, field)
            for field in type(self._model).model_fields
            if field != self._cap_field and not re.search(_NOT_IDENTITY, field)
        }
        # Hashed, since a header or a URL among them may hold a key.
        return {"model": self.name, "settings": digest([settings, self._url])}

    def price_listing(self) -> dict[str, Any] | None:
        return {"model_ref": self._model_id, "provider_api_url": self._url} if self._url else None

    def context_window(self, offline: bool) -> int | None:
        return self._window

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        return self._cap

    async def ask(self, question: Question, call: Call) -> Reply:
        await self.prepare()
        held = self._constrained(question, call)
        runnable, sent = held or self._model, [*self._sent, CONSTRAINT] if held else self._sent
        try:
            # In a thread: a model's async client is bound to the event loop of its owner.
            output = await in_daemon_thread(lambda: runnable.invoke(question.prompt, call.config))
        except (JobStopped, ShortlistError):
            raise
        except Exception as error:
            try:
                return self._failed(error, sent, question, call)
            except RequestFailed as failed:
                if not self.remote:
                    failed.retried, failed.retry = failed.retry, False
                raise failed from None
        return self._read(output["raw"] if held else output, question, bool(held))

    def _constrained(self, question: Question, call: Call) -> Any:
        # On a wrapper, as bind() or with_retry() make, structured output would unwrap the model.
        can_hold = self._can_hold(question) and isinstance(self._model, BaseChatModel)
        if not can_hold or not (schema := self._schema(question, call)):
            return None
        named = {"title": "label", "description": "The label of the text.", **schema}
        takes = inspect.signature(self._model.with_structured_output).parameters
        way: dict[str, Any] = {"strict": True} if "strict" in takes else {}
        if self._model._llm_type == "anthropic-chat":
            way["method"] = "json_schema"  # The default forces a tool, which newer models refuse.
        try:
            return self._model.with_structured_output(named, include_raw=True, **way)
        except (NotImplementedError, ValueError, TypeError):
            return None

    def _failed(
        self, error: Exception, sent: Sequence[str], question: Question, call: Call
    ) -> Reply:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if isinstance(error, exceptions.ContextOverflowError):
            return Reply(failure="too_long")
        if "LengthFinishReasonError" in kinds:
            usage = getattr(getattr(error, "completion", None), "usage", None)
            tokens = self._tokens(question, "", usage.model_dump() if usage else {})
            return Reply("", None, "truncated", *tokens)
        if kinds & {"ModelRefusalError", "OpenAIRefusalError", "ContentFilterFinishReasonError"}:
            return Reply(failure="refused")
        if any(re.search("Connect|Timeout", kind) for kind in kinds):
            raise connection_failure(error, redact(self._url or self.name), self._keys)
        neutral = (status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
        status = getattr(error, "status_code", None) or next(neutral, None)
        response = getattr(error, "response", None)
        body = getattr(error, "body", None) or str(error)
        if not isinstance(status, int) and (inner := _error_in_a_200(error, response)):
            status, body = 200, inner
        elif isinstance(error, ValueError) and "not supported" in str(error):
            status = status or 400  # The provider's package refuses a parameter before sending.
        if not isinstance(status, int):
            raise RequestFailed(redact(f"it raised {type(error).__name__}: {error}", self._keys))
        said = ServerError(status, body, getattr(response, "headers", {}), question.prompt)
        if reply := self._refusal(said, sent, question, call):
            return reply
        raise said.exception(self.name, self._key_advice, self._keys) from None

    def _read(self, output: Any, question: Question, held: bool) -> Reply:
        message = output if isinstance(output, BaseMessage) else AIMessage(str(output or ""))
        tool_calls = getattr(message, "tool_calls", None) if question.labels else None
        text = json.dumps(tool_calls[0]["args"]) if tool_calls else str(message.text)
        metadata = {**message.response_metadata}
        metadata |= metadata.get("incomplete_details") or {}
        reasons = {str(v).lower() for n, v in metadata.items() if n.lower().endswith("reason")}
        if message.additional_kwargs.get("refusal"):
            reasons.add("refusal")
        counts = getattr(message, "usage_metadata", None) or {}
        reasoning = counts.get("output_token_details", {}).get("reasoning")
        usage = {
            "prompt_tokens": counts.get("input_tokens"),
            "completion_tokens": counts.get("output_tokens"),
            "completion_tokens_details": {"reasoning_tokens": reasoning},
            "total_tokens": counts.get("total_tokens"),
        }
        self._is_ollama |= metadata.get("system_fingerprint") == "fp_ollama"
        return self._reply(question, held, text, reasons, usage)


class NamedLangChainBackend(LangChainBackend):
    """`langchain:PROVIDER:MODEL`, built on first use with its own retries turned off."""

    _credentials: Credentials | None = None

    def _adopt(self, model: str) -> None:
        self.name, self._cap = f"langchain:{model}", self.options.max_reply_tokens
        self._provider, _, self._model_id = model.partition(":")
        if not self._provider or not self._model_id:
            raise ShortlistError(f"Write {self.name!r} as langchain:PROVIDER:MODEL.")
        self._is_ollama = self._provider == "ollama"
        self._window = self._wanted.get("num_ctx")
        url, *others = self.options.base_urls or [""]
        if others:
            option = option_name("base_url")
            raise ShortlistError(f"{self.name} takes one {option}. openai:MODEL takes several.")
        self._url = url.rstrip("/") or (openai_home() if self._provider == "openai" else "")
        if self._provider == "openai" or self.options.api_key_env:
            url = self._url or self.name
            self._credentials = Credentials(self._provider, url, self.options.api_key_env)
            self._key_advice = self._credentials.advice

    def describe(self) -> dict[str, Any]:
        # A provider finds its server in variables such as ANTHROPIC_BASE_URL or OLLAMA_HOST.
        about_server = rf"{re.escape(self._provider.split('_')[0])}_\w*(URL|BASE|HOST|ENDPOINT)"
        found = sorted(v for n, v in os.environ.items() if re.fullmatch(about_server, n, re.I))
        return {"model": self.name, "server": self._url or digest(found), "request": self._wanted}

    def price_listing(self) -> dict[str, Any] | None:
        by_provider = {"model_ref": self._model_id, "provider_id": self._provider}
        return super().price_listing() or by_provider

    async def prepare(self) -> None:
        from langchain.chat_models import init_chat_model

        if self._model is not None and self._refused.isdisjoint(self._sent):
            return
        limits = {"max_tokens": self._cap}
        if self._provider == "ollama":
            limits = {"num_predict": self._cap, "num_ctx": self.options.context_window}
        wanted = {name: value for name, value in limits.items() if value} | self._wanted
        sent = [name for name in wanted if name not in self._refused]
        settings: dict[str, Any] = {"max_retries": 0} | {name: wanted[name] for name in sent}
        if self._url:
            settings["base_url"] = self._url
        if self._credentials:
            settings["api_key"] = self._credentials.key()
            self._keys.append(settings["api_key"])
        try:
            model = init_chat_model(self._model_id, model_provider=self._provider, **settings)
        except Exception as error:
            said = redact(str(error), self._keys)
            raise ShortlistError(f"LangChain cannot set up {self.name}: {said}.") from None
        if self._credentials and hasattr(model, "root_client"):
            self._credentials.confine(model.root_client)
        _bypass_proxy(model)
        self._model, self._sent = model, sent


def _has_structured_output(kind: type[BaseChatModel]) -> bool:
    methods = ("with_structured_output", "bind_tools")
    return any(getattr(kind, name) is not getattr(BaseChatModel, name) for name in methods)


def _bypass_proxy(model: Any) -> None:
    """Providers' SDKs send even to loopback through HTTP_PROXY, and share no switch for that."""
    for name in ("root_client", "_client", "client"):
        client, url = getattr(model, name, None), ""
        for _ in range(3):  # The HTTP client lies up to two wrappers deep.
            url = url or str(getattr(client, "base_url", ""))
            if hasattr(client, "_mounts") and is_loopback(url):
                vars(client)["_mounts"] = {}
            client = getattr(client, "_client", None)


def _error_in_a_200(error: Exception, response: Any) -> Any:
    """langchain-openai raises it as a ValueError, or trips over it and attaches the response."""
    if isinstance(error, ValueError) and error.args and isinstance(error.args[0], dict):
        return error.args[0]
    with suppress(AttributeError, ValueError, RuntimeError):
        return error_within(response.json())
    return None


async def traced(
    ask: Callable[[], Awaitable[Reply]], name: str, question: Question, config: Any
) -> Reply:
    manager = get_async_callback_manager_for_config(ensure_config(config))
    if not manager.handlers:
        return await ask()
    (run,) = await manager.on_chat_model_start(
        {"name": name}, [[HumanMessage(question.prompt)]], name=name
    )
    try:
        reply = await ask()
    except BaseException as error:
        await run.on_llm_error(error)
        raise
    message = AIMessage(
        reply.text,
        response_metadata={"model_name": name, "failure": reply.failure},
        usage_metadata={
            "input_tokens": reply.prompt_tokens,
            "output_tokens": reply.reply_tokens,
            "total_tokens": reply.prompt_tokens + reply.reply_tokens,
        },
    )
    await run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
    return reply
