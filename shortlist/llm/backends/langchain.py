"""Any LangChain chat model, as an LLM."""

import hashlib
import inspect
import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.backends import schema
from shortlist.llm.backends.base import (
    AskAgain,
    Backend,
    Call,
    Question,
    Reply,
    RequestFailed,
)
from shortlist.llm.backends.errors import ServerError, connection_failure, hide, redact
from shortlist.llm.background import in_daemon_thread
from shortlist.llm.options import LLMOptions

_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
# Fields of a model that are secret, or that do not change what it replies.
_NOT_IDENTITY = "key|secret|password|credential|_token$|timeout|retries|client|^(tags|metadata)$"
_CUT_OFF = {"length", "max_tokens", "max_output_tokens"}
_FILTERED = {"content_filter", "content_filtered", "refusal", "safety", "prohibited_content"}
_STATUS_OF = {
    exceptions.ModelAuthenticationError: 401,
    exceptions.ModelPermissionDeniedError: 403,
    exceptions.ModelInvalidRequestError: 400,
    exceptions.ModelNotFoundError: 404,
    exceptions.ModelRateLimitError: 429,
    exceptions.ModelAPIError: 500,
}


class LangChainBackend(Backend):
    """A model that the user has built. Its settings, retries among them, stay as they are."""

    traces_itself = True

    def __init__(self, model: Any, options: LLMOptions) -> None:
        super().__init__(options)
        self._constraint = schema.Constraint()
        self._key_advice = "Check the key that the LangChain model was given."
        self._keys: list[str] = []
        self._adopt(model)
        if options.form != "chat":
            raise ShortlistError(f"{self.name} is a chat model, so form must be 'chat'.")

    def _adopt(self, model: Any) -> None:
        names = [getattr(model, field, None) for field in ("model_name", "model", "model_id")]
        self._model_id = next((name for name in names if isinstance(name, str)), "")
        self.name = ":".join(filter(None, ["langchain", type(model).__name__, self._model_id]))
        self.refuse_options("base_url", "api_key_env", "request")
        fields = type(model).model_fields if isinstance(model, BaseChatModel) else {}
        self._cap_field = next((field for field in _CAP_FIELDS if field in fields), None)
        if self._cap_field and self.options.max_reply_tokens:
            model = model.model_copy(update={self._cap_field: self.options.max_reply_tokens})
        self._model = model
        # Only a provider's own class is known to reply as its fields say.
        package = type(model).__module__.partition(".")[0]
        from_provider = package.startswith("langchain_") and package != "langchain_core"
        self.persistent = bool(fields and self._model_id and from_provider)
        # The job retries only for a model that does not.
        self.remote = self.persistent and getattr(model, "max_retries", 0) == 0
        values = (getattr(model, field) for field in fields)
        secrets = [v.get_secret_value() for v in values if hasattr(v, "get_secret_value")]
        self._keys = [secret for secret in secrets if isinstance(secret, str)]

    def describe(self) -> dict[str, Any]:
        if not self.persistent:
            return {"model": self.name}
        settings = {
            field: getattr(self._model, field)
            for field in type(self._model).model_fields
            if field != self._cap_field and not re.search(_NOT_IDENTITY, field)
        }
        text = json.dumps([settings, self._url()], sort_keys=True, default=lambda _: None)
        # Hashed, since a header or a URL among them may hold a key.
        return {"model": self.name, "settings": hashlib.sha256(text.encode()).hexdigest()}

    def _url(self) -> str:
        clients = (getattr(self._model, name, None) for name in ("root_client", "_client"))
        return str(next(filter(None, (getattr(c, "base_url", "") for c in clients)), ""))

    def price_listing(self) -> dict[str, str] | None:
        url = self._url()
        return {"model_ref": self._model_id, "provider_api_url": url} if url else None

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        return getattr(self._model, self._cap_field) if self._cap_field else None

    async def ask(self, question: Question, call: Call) -> Reply:
        model, sent = self._model, self._droppable()
        constrained = self._constrained(model, question.choices, call)
        runnable = constrained or model
        try:
            # In a thread: a model's async client is bound to the event loop of its owner.
            output = await in_daemon_thread(lambda: runnable.invoke(question.prompt, call.config))
        except (JobStopped, ShortlistError):
            raise
        except Exception as error:
            try:
                return self._failed(error, question, call, sent, constrained is not None)
            except RequestFailed as failed:
                if not self.remote:
                    failed.retried, failed.retry = failed.retry, False
                raise failed from None
        return self._read(output["raw"] if constrained else output, question)

    def _constrained(self, model: Any, choices: Sequence[str], call: Call) -> Any:
        # On a wrapper, as bind() or with_retry() make, structured output would unwrap the model.
        if not self._constraint.allows(choices) or not isinstance(model, BaseChatModel):
            return None
        if (label_schema := schema.label_schema(choices)) is None:
            call.note(schema.too_many_choices(self.name))
            return None
        named = {"title": "label", "description": "The label of the text.", **label_schema}
        takes_strict = "strict" in inspect.signature(model.with_structured_output).parameters
        try:
            return model.with_structured_output(
                named, include_raw=True, **({"strict": True} if takes_strict else {})
            )
        except (NotImplementedError, ValueError, TypeError):
            return None

    def _droppable(self) -> dict[str, str]:
        """The parameters that the job may give up, each with the ways that servers spell it."""
        return {}

    def _drop(self, name: str, call: Call) -> None:
        """Go on without one of the droppable parameters."""

    def _failed(
        self, error: Exception, question: Question, call: Call, sent: dict[str, str], held: bool
    ) -> Reply:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if isinstance(error, exceptions.ContextOverflowError):
            return Reply(failure="too_long")
        if "LengthFinishReasonError" in kinds:
            usage = getattr(getattr(error, "completion", None), "usage", None)
            tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
            return Reply("", None, "truncated", *tokens)
        if kinds & {"ModelRefusalError", "OpenAIRefusalError", "ContentFilterFinishReasonError"}:
            return Reply(failure="refused")
        if any(re.search("Connect|Timeout", kind) for kind in kinds):
            raise connection_failure(error, redact(self._url() or self.name), self._keys)
        neutral = (status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
        status = getattr(error, "status_code", None) or next(neutral, None)
        if not isinstance(status, int):
            raise RequestFailed(redact(f"it raised {type(error).__name__}: {error}", self._keys))
        headers = getattr(getattr(error, "response", None), "headers", {})
        body = getattr(error, "body", None) or str(error)
        said = ServerError.read(status, body, headers, question.prompt)
        if reply := said.row_failure():
            return reply
        constraint = {"constraint": f"{schema.SPELLINGS}|tools?|tool_choice"} if held else {}
        if (name := said.refused_parameter(sent | constraint)) is None:
            raise said.exception(self.name, self._key_advice, self._keys) from None
        if name in constraint:
            call.note(self._constraint.give_up(self.name, question.choices, said.says("enum")))
        else:
            self._drop(name, call)
        raise AskAgain

    def _read(self, output: Any, question: Question) -> Reply:
        message = output if isinstance(output, BaseMessage) else AIMessage(str(output or ""))
        tool_calls = getattr(message, "tool_calls", None) if question.choices else None
        text = json.dumps(tool_calls[0]["args"]) if tool_calls else str(message.text)
        metadata = message.response_metadata
        reasons = {
            str(v).lower() for name, v in metadata.items() if name.lower().endswith("reason")
        }
        reasons.add((metadata.get("incomplete_details") or {}).get("reason", ""))
        failure = ""
        if message.additional_kwargs.get("refusal") or reasons & _FILTERED:
            failure = "refused"
        elif reasons & _CUT_OFF:
            failure = "truncated"
        elif not text.strip():
            failure = "empty_reply"
        usage = getattr(message, "usage_metadata", None) or {}
        return Reply(
            schema.read_choice(hide(text, self._keys), question.choices),
            failure=failure,
            prompt_tokens=usage.get("input_tokens") or self.count_tokens(question.prompt),
            reply_tokens=usage.get("output_tokens") or self.count_tokens(text),
        )
