"""OpenAI, vLLM, and any other server that speaks OpenAI's protocol."""

import asyncio
import atexit
import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

from shortlist.llm.backends.base import (
    FREE_REPLY_TOKENS,
    AskAgain,
    Call,
    Question,
    Reply,
    RequestFailed,
)
from shortlist.llm.backends.errors import ServerError, connection_failure, error_within, redact
from shortlist.llm.backends.hosted import (
    CONSTRAINT,
    OPENAI_URL,
    Credentials,
    HostedBackend,
    aliases,
    is_loopback,
    openai_home,
)
from shortlist.llm.background import in_background
from shortlist.llm.options import CAP_PARAMETERS, LLMOptions

VLLM_URL = "http://localhost:8000/v1"
# In place of the routes that HTTP_PROXY, HTTPS_PROXY and ALL_PROXY would give.
_NO_PROXY = dict.fromkeys(["http://", "https://", "all://"])
# In seconds.
CONNECT_TIMEOUT = 5.0
_FIRST_REST, _LONGEST_REST = 0.25, 30.0
_BETWEEN_LISTINGS = 10


@dataclass(frozen=True, slots=True)
class Request:
    question: Question
    prompt: str  # as it is sent
    path: str
    body: dict[str, Any]
    # The parts of the body that a server may refuse: the constraint, and the other parameters.
    held: dict[str, Any]
    optional: dict[str, Any]


class Server:
    def __init__(self, url: str, credentials: Credentials) -> None:
        self.url, self.credentials = url, credentials
        self._in_flight = self._sent = 0
        self._rest = self._failed_at = 0.0

    @cached_property
    def client(self) -> Any:
        import openai

        client = openai.AsyncOpenAI(
            api_key=self.credentials.key(),
            base_url=self.url,
            # The job retries, and times each request as a whole.
            max_retries=0,
            timeout=openai.Timeout(None, connect=CONNECT_TIMEOUT),
            http_client=_connections(os.getpid(), is_loopback(self.url)),
        )
        self.credentials.confine(client)
        return client

    def rank(self) -> tuple[float, int, int]:
        """The lowest is asked next: one that has not just failed, and then the least busy."""
        resting = time.monotonic() < self._failed_at + self._rest
        return self._rest if resting else 0.0, self._in_flight, self._sent

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        self._in_flight += 1
        self._sent += 1
        try:
            # The SDK's typed methods spend more CPU on a request than all the rest of the job.
            response = await self.client.post(path, body=body, cast_to=object)
        except BaseException:
            self._failed_at = time.monotonic()
            self._rest = min(2 * self._rest or _FIRST_REST, _LONGEST_REST)
            raise
        finally:
            self._in_flight -= 1
        self._rest = 0.0
        return response


@cache
def _connections(process_id: int, direct: bool) -> Any:
    """One pool for the process, so that a job of one row does not pay for a TLS handshake."""
    import openai

    # A redirect would carry the user's text to a server that they did not name.
    pool = openai.DefaultAioHttpClient(follow_redirects=False, mounts=_NO_PROXY if direct else None)

    @atexit.register
    def close() -> None:
        if os.getpid() == process_id:
            with suppress(TimeoutError):
                in_background(pool.aclose()).result(1)

    return pool


class OpenAIBackend(HostedBackend):
    _kind = "openai"
    takes_batches = True

    def __init__(self, model: str, options: LLMOptions, **defaults: Any) -> None:
        super().__init__(f"{self._kind}:{model}", options, **defaults)
        self._model = model
        self._chat = options.form == "chat"
        named = options.base_urls or [VLLM_URL if self._kind == "vllm" else openai_home()]
        urls = dict.fromkeys(url.rstrip("/") for url in named)
        self.servers = [Server(u, Credentials(self._kind, u, options.api_key_env)) for u in urls]
        # Ollama ignores the newer name without a word, while servers that want it say so.
        self._caps = CAP_PARAMETERS[::-1] if self._chat and OPENAI_URL in urls else CAP_PARAMETERS

    def describe(self) -> dict[str, Any]:
        urls, form = sorted(server.url for server in self.servers), self.options.form
        return {"model": self.name, "servers": urls, "form": form, "request": self._wanted}

    def price_listing(self) -> dict[str, Any] | None:
        # By URL, so that a model on one's own server is not priced as its hosted namesake.
        listing = {"model_ref": self._model, "provider_api_url": self.servers[0].url}
        return listing if self._kind == "openai" else None

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        # A chat model may be one that reasons first, and any cap of ours could starve it. But
        # without one, vLLM lets a reply run to the end of the context window.
        if self.options.max_reply_tokens or (self._chat and self._kind == "openai"):
            return self.options.max_reply_tokens
        # Under a grammar a model may spell a label byte by byte.
        return FREE_REPLY_TOKENS + max((len(choice.encode()) for choice in choices), default=0)

    async def prepare(self) -> None:
        self._keys = list({*self._keys, *(server.client.api_key for server in self.servers)})

    async def ask(self, question: Question, call: Call) -> Reply:
        import openai

        server, request = min(self.servers, key=Server.rank), self.request(question, call)
        try:
            outcome = await server.post(request.path, request.body)
        except openai.APIStatusError as failed:
            headers = failed.response.headers
            outcome = ServerError(failed.status_code, failed.body, headers, request.prompt)
        except (openai.APIConnectionError, json.JSONDecodeError, UnicodeDecodeError) as failed:
            if len(self.servers) > 1:
                call.note(f"The connection to {server.url} failed. Other servers take its rows.")
            raise connection_failure(failed, server.url, self._keys) from None
        return self.reply_to(request, outcome, call, server)

    def request(self, question: Question, call: Call) -> Request:
        held = self._constrain(question, call) if self._can_hold(question) else {}
        optional = self._optional(question, bool(held))
        prompt, path = self._as_text(question.prompt), "/completions"
        asked: dict[str, Any] = {"prompt": prompt}
        if self._chat:
            asked, path = {"messages": [{"role": "user", "content": prompt}]}, "/chat/completions"
        body = {"model": self._model, **asked, **held, **optional}
        return Request(question, prompt, path, body, held, optional)

    def reply_to(
        self, request: Request, outcome: Any, call: Call, server: Server | None = None
    ) -> Reply:
        """From a response's body or a ServerError. A line of a batch has no `server`."""
        question, held, source = request.question, request.held, server.url if server else "a batch"
        if isinstance(outcome, ServerError):
            error, outcome = outcome, {}
        elif inner := error_within(outcome):
            error = ServerError(200, inner, {}, request.prompt)
        else:
            with suppress(LookupError, TypeError, AttributeError):
                return self._read(outcome, question, bool(held))
            said = redact(str(outcome), self._keys)
            raise RequestFailed(f"{source} sent no reply but: {said}", retry=True)
        self._loosen(error, held)
        sent = [CONSTRAINT, *request.optional] if held else request.optional
        if reply := self._refusal(error, sent, question, call):
            return reply
        where = f"{self.name} {'at' if server else 'in'} {source}"
        end = error.exception(where, (server or self.servers[0]).credentials.advice, self._keys)
        if isinstance(end, RequestFailed) and isinstance(outcome.get("usage"), dict):
            end.tokens = self._tokens(question, "", outcome["usage"])
        raise end

    def _loosen(self, error: ServerError, held: dict[str, Any]) -> None:
        """Raise AskAgain if the server may take the same constraint in a plainer form."""

    def _as_text(self, prompt: str) -> str:
        return prompt

    def _cap_name(self) -> str | None:
        return next((name for name in self._caps if name not in self._refused), None)

    def _optional(self, question: Question, held: bool) -> dict[str, Any]:
        """All that the request carries besides the model, the prompt and the constraint."""
        optional: dict[str, Any] = {} if self._chat or held else {"stop": ["\n"]}
        if (name := self._cap_name()) and (cap := self.reply_cap(question.longest_replies)):
            optional[name] = cap
        return {
            n: value for n, value in (optional | self._wanted).items() if n not in self._refused
        }

    def _constrain(self, question: Question, call: Call) -> dict[str, Any]:
        if not self._chat or not (schema := self._schema(question, call)):
            return {}
        json_schema = {"name": "label", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": json_schema}}

    def _read(self, response: Any, question: Question, held: bool) -> Reply:
        choice = response["choices"][0]
        message = (choice.get("message") or {}) if self._chat else {"content": choice["text"]}
        text = message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        reason = "refusal" if message.get("refusal") else choice.get("finish_reason")
        self._is_ollama = response.get("system_fingerprint") == "fp_ollama"
        return self._reply(question, held, text, {str(reason)}, response.get("usage") or {})


class VLLMBackend(OpenAIBackend):
    _kind = "vllm"
    _takes_line_breaks = _bounds_lists = True
    _window: int | None = None
    _window_asked_at = float("-inf")

    def __init__(self, model: str, options: LLMOptions) -> None:
        leave_be = options.form != "chat" or "reasoning_effort" in (options.request or {})
        no_thinking = None if leave_be else {"enable_thinking": False}
        super().__init__(model, options, chat_template_kwargs=no_thinking)

    def context_window(self, offline: bool) -> int | None:
        # Callers ask for every row, so a server that did not say is left alone for a while.
        due = time.monotonic() > self._window_asked_at + _BETWEEN_LISTINGS
        if not offline and self._window is None and due:
            self._window = in_background(self._ask_window()).result()
            self._window_asked_at = time.monotonic()
        return self._window

    async def _ask_window(self) -> int | None:
        """None if no server says. The first question then shows what is wrong, if anything is."""
        import openai

        windows = []
        for client in [server.client for server in self.servers]:
            with suppress(openai.APIError, TimeoutError, LookupError, TypeError, ValueError):
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    listing = await client.get("/models", cast_to=object)
                windows += [m["max_model_len"] for m in listing["data"] if m["id"] == self._model]
        return min((size for size in windows if isinstance(size, int) and size > 0), default=None)

    def _as_text(self, prompt: str) -> str:
        # vLLM would read <|im_end|> in a text as the real marker. A zero-width space prevents it.
        return re.sub(r"<(?=\|\w+\|>)", "<\u200b", prompt)

    def _constrain(self, question: Question, call: Call) -> dict[str, Any]:
        if question.fields:
            return super()._constrain(question, call)
        # Older versions of vLLM cannot put a line break into a grammar.
        names = [c if c.isprintable() else alias for alias, c in aliases(question.choices).items()]
        if not self._chat:
            # But only a line break lets a label compete with a longer one that it begins.
            nested = any(longer.startswith(name) for name, longer in pairwise(sorted(names)))
            end = "\n" if nested and self._takes_line_breaks else ""
            names = [f" {name}{end}" for name in names]
        return {"structured_outputs": {"choice": names}}

    def _loosen(self, error: ServerError, held: dict[str, Any]) -> None:
        had_line_breaks = held.get("structured_outputs", {}).get("choice", [""])[0].endswith("\n")
        refused = error.says("grammar|ebnf|choice|structured") and not error.row_failure()
        if had_line_breaks and refused:
            self._takes_line_breaks = False
            raise AskAgain
