"""OpenAI, vLLM, and any other server that speaks OpenAI's protocol."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from shortlist.llm.backends import schema
from shortlist.llm.backends.base import (
    FREE_REPLY_TOKENS,
    AskAgain,
    Backend,
    Call,
    Question,
    Reply,
    RequestFailed,
)
from shortlist.llm.backends.errors import ServerError, connection_failure, hide, redact
from shortlist.llm.backends.keys import OPENAI_URL, Credentials, openai_home
from shortlist.llm.backends.servers import CONNECT_TIMEOUT, Server
from shortlist.llm.background import background_loop
from shortlist.llm.options import LLMOptions

VLLM_URL = "http://localhost:8000/v1"

_CONSTRAINTS = ("response_format", "structured_outputs")
_CAPS = ("max_tokens", "max_completion_tokens")
# No server's window is smaller. A lower count of prompt tokens is a stand-in, not a measure.
_SMALLEST_WINDOW = 2000
_SECONDS_BETWEEN_LISTINGS = 10


class OpenAIBackend(Backend):
    remote = True
    _kind = "openai"

    def __init__(self, model: str, options: LLMOptions) -> None:
        super().__init__(options)
        self.name = f"{self._kind}:{model}"
        self._model = model
        self._chat = options.form == "chat"
        urls = dict.fromkeys(url.rstrip("/") for url in options.base_urls or [self._usual_url()])
        self._servers = [Server(u, Credentials(self._kind, u, options.api_key_env)) for u in urls]
        # Ollama ignores the newer name without a word, while servers that want it say so.
        self._cap_names = _CAPS[::-1] if self._chat and OPENAI_URL in urls else _CAPS
        self._refused: set[str] = set()
        self._constraint = schema.Constraint()

    def _usual_url(self) -> str:
        return openai_home()

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "servers": sorted(server.url for server in self._servers),
            "form": self.options.form,
            "request": self._parameters(),
        }

    def price_listing(self) -> dict[str, str] | None:
        # By URL, so that a model on one's own server is not priced as its hosted namesake.
        return {"model_ref": self._model, "provider_api_url": self._servers[0].url}

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        # A chat model may be one that reasons first, and any cap of ours could starve it.
        return self.options.max_reply_tokens or (None if self._chat else _room_for(choices))

    async def prepare(self) -> None:
        for server in self._servers:
            _ = server.client

    async def ask(self, question: Question, call: Call) -> Reply:
        import openai

        server = min(self._servers, key=Server.rank)
        keys = [server.credentials.key()]
        optional = self._optional(question, call)
        prompt = self._as_text(question.prompt)
        asked = (
            {"messages": [{"role": "user", "content": prompt}]}
            if self._chat
            else {"prompt": prompt}
        )
        path = "/chat/completions" if self._chat else "/completions"
        try:
            response = await server.post(path, {"model": self._model, **asked, **optional})
        except openai.APIStatusError as failed:
            error = ServerError.read(
                failed.status_code, failed.body, failed.response.headers, prompt
            )
        except (openai.APIConnectionError, json.JSONDecodeError, UnicodeDecodeError) as failed:
            if len(self._servers) > 1:
                call.note(f"The connection to {server.url} failed. Other servers take its rows.")
            raise connection_failure(failed, server.url, keys) from None
        else:
            try:
                return self._read(response, question, keys)
            except (LookupError, TypeError, AttributeError):
                if not (isinstance(response, dict) and response.get("error")):
                    said = redact(str(response), keys)
                    raise RequestFailed(
                        f"{server.url} sent no reply but: {said}", retry=True
                    ) from None
                # Some gateways report an upstream failure inside a 200.
                error = ServerError.read(502, response, {}, prompt)
        if reply := error.row_failure():
            return reply
        self._give_up_refused(error, optional, question, call)
        raise error.exception(f"{self.name} at {server.url}", server.credentials.advice, keys)

    def _as_text(self, prompt: str) -> str:
        return prompt

    def _parameters(self) -> dict[str, Any]:
        """The request parameters that are the same for every question. None leaves one out."""
        parameters = {**self._defaults(), **(self.options.request or {})}
        return {name: value for name, value in parameters.items() if value is not None}

    def _defaults(self) -> dict[str, Any]:
        # Left out, it is 1.0 on most servers.
        return {"temperature": 0}

    def _optional(self, question: Question, call: Call) -> dict[str, Any]:
        """All that the request carries besides the model and the prompt."""
        optional = {}
        if self._constraint.allows(question.choices):
            optional = self._constrain(question.choices, call)
        if not self._chat and not optional:
            optional["stop"] = ["\n"]
        cap_name = next((name for name in self._cap_names if name not in self._refused), None)
        if cap_name and (cap := self.reply_cap(question.choices)):
            optional[cap_name] = cap
        optional |= self._parameters()
        return {name: value for name, value in optional.items() if name not in self._refused}

    def _constrain(self, choices: Sequence[str], call: Call) -> dict[str, Any]:
        if not self._chat:
            return {}
        if (label_schema := schema.label_schema(choices)) is None:
            call.note(schema.too_many_choices(self.name))
            return {}
        json_schema = {"name": "label", "strict": True, "schema": label_schema}
        return {"response_format": {"type": "json_schema", "json_schema": json_schema}}

    def _give_up_refused(
        self, error: ServerError, sent: dict[str, Any], question: Question, call: Call
    ) -> None:
        """Raise AskAgain if the error names a parameter that the job can do without."""
        name = error.refused_parameter(
            {n: schema.SPELLINGS if n in _CONSTRAINTS else re.escape(n) for n in sent}
        )
        if name is None:
            return
        if name in _CONSTRAINTS and name not in self._parameters():
            call.note(self._constraint.give_up(self.name, question.choices, error.says("enum")))
        elif name not in self._refused:
            self._refused.add(name)
            others = [cap for cap in _CAPS if name in _CAPS and cap not in self._refused]
            way = f"with {others[0]} in its place" if others else "without it"
            call.note(f"{self.name} refused the parameter {name}, so the job goes on {way}.")
        raise AskAgain

    def _read(self, response: Any, question: Question, keys: list[str]) -> Reply:
        choice = response["choices"][0]
        message = (choice.get("message") or {}) if self._chat else {"content": choice["text"]}
        text = message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        usage = response.get("usage") or {}
        counted = _count(usage.get("prompt_tokens"))
        failure = ""
        if message.get("refusal") or choice.get("finish_reason") in ("content_filter", "refusal"):
            failure = "refused"
        elif _SMALLEST_WINDOW <= counted < len(question.prompt.split()):
            # Fewer tokens than words: the server has cut the prompt to fit, as Ollama does.
            failure = "too_long"
        elif choice.get("finish_reason") == "length":
            failure = "truncated"
        elif not text.strip():
            failure = "empty_reply"
        return Reply(
            schema.read_choice(hide(text, keys), question.choices),
            failure=failure,
            prompt_tokens=counted or self.count_tokens(question.prompt),
            reply_tokens=_count(usage.get("completion_tokens")) or self.count_tokens(text),
        )


class VLLMBackend(OpenAIBackend):
    _kind = "vllm"
    _window: int | None = None
    _window_asked_at = float("-inf")

    def _usual_url(self) -> str:
        return VLLM_URL

    def price_listing(self) -> None:
        return None

    def reply_cap(self, choices: Sequence[str]) -> int:
        # Without one, vLLM lets a reply run to the end of the context window.
        return self.options.max_reply_tokens or _room_for(choices)

    def context_window(self, offline: bool) -> int | None:
        # Callers ask for every row, so a server that did not say is left alone for a while.
        due = time.monotonic() > self._window_asked_at + _SECONDS_BETWEEN_LISTINGS
        if not offline and self._window is None and due:
            asking = asyncio.run_coroutine_threadsafe(self._ask_window(), background_loop())
            self._window, self._window_asked_at = asking.result(), time.monotonic()
        return self._window

    async def _ask_window(self) -> int | None:
        """None if no server says. The first question then shows what is wrong, if anything is."""
        import openai

        windows = []
        for server in self._servers:
            with suppress(openai.APIError, TimeoutError, LookupError, TypeError, ValueError):
                client = server.client
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    listing: Any = await client.get("/models", cast_to=object)
                windows += [m["max_model_len"] for m in listing["data"] if m["id"] == self._model]
        return min(filter(_count, windows), default=None)

    def _as_text(self, prompt: str) -> str:
        # vLLM would read <|im_end|> in a text as the real marker. A zero-width space prevents it.
        return re.sub(r"<(?=\|\w+\|>)", "<\u200b", prompt)

    def _defaults(self) -> dict[str, Any]:
        no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}
        wants_thinking = "reasoning_effort" in (self.options.request or {})
        return super()._defaults() | (no_thinking if self._chat and not wants_thinking else {})

    def _constrain(self, choices: Sequence[str], call: Call) -> dict[str, Any]:
        # In a completion, the line break lets a label compete with a longer one that it begins.
        spelt = [choice if self._chat else f" {choice}\n" for choice in choices]
        return {"structured_outputs": {"choice": spelt}}


def _room_for(choices: Sequence[str]) -> int:
    # Under a grammar a model may spell a label byte by byte.
    return FREE_REPLY_TOKENS + max((len(choice.encode()) for choice in choices), default=0)


def _count(value: object) -> int:
    return value if isinstance(value, int) and value > 0 else 0
