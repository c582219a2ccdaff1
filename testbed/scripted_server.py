"""An OpenAI-compatible server on the loopback interface, whose replies a test scripts.

    with ScriptedServer(lambda body: "nuts", delay=0.2) as server:
        LLM("openai:any", LLMOptions(base_url=server.url))

The script takes the request's JSON body, and may be async. It returns the reply's text, an
Answer, an Error, HANG, CUT, or any aiohttp response. The text is sent as it is, so a bare label
plays a server that ignores constraints; `obeying(body, label)` plays one that keeps to them.
"""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

HANG = object()
CUT = object()


@dataclass
class Answer:
    content: str | None
    finish_reason: str = "stop"
    # Further fields of the message, such as refusal, reasoning or tool_calls.
    message: dict = field(default_factory=dict)
    reply_tokens: int = 3


@dataclass
class Error:
    status: int
    message: str = "scripted error"
    code: str | int | None = None
    type: str | None = None
    param: str | None = None
    headers: dict = field(default_factory=dict)


def prompt_of(body):
    return body["prompt"] if "prompt" in body else body["messages"][-1]["content"]


def fields_of(body):
    """The properties of the request's schema, by name. A question with choices has `label`."""
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    return schema.get("properties", {})


def choices_of(body, field=None):
    """The values that the request holds the reply, or one field of it, to. [] if it is free."""
    if "structured_outputs" in body:
        return body["structured_outputs"]["choice"]
    parts = [part for name, part in fields_of(body).items() if field in (None, name)]
    return [value for part in parts for value in part.get("items", part).get("enum", [])]


def obeying(body, label):
    """`label` may be a dict by field. A field that does not offer it gets its first choice."""
    if "response_format" not in body:
        return label if isinstance(label, str) else json.dumps(label)
    reply = {}
    for name, part in fields_of(body).items():
        if isinstance(label, dict) and name in label:
            reply[name] = label[name]
        else:
            choices = choices_of(body, name)
            pick = label if label in choices or name == "label" else choices[0]
            reply[name] = [pick] if part["type"] == "array" else pick
    return json.dumps(reply)


class ScriptedServer:
    def __init__(self, script, *, delay=0.0, models=("scripted",), max_model_len=None, port=0):
        self.script, self.delay, self.port = script, delay, port
        self.models, self.max_model_len = models, max_model_len
        # Of the requests for a reply, in order of arrival. Header names ignore case.
        self.requests, self.headers, self.paths = [], [], []
        self.model_listings = self.in_flight = self.most_in_flight = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def prompts(self):
        return [prompt_of(body) for body in self.requests]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_get("/v1/models", self._list_models)
        # The last two are Anthropic's and Ollama's own, for which a script gives the response.
        for path in ("/v1/chat/completions", "/v1/completions", "/v1/messages", "/api/chat"):
            app.router.add_post(path, self._reply)
        self.add_routes(app.router)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    def add_routes(self, router):
        """For a subclass that serves more."""

    async def _list_models(self, request):
        self.model_listings += 1
        data = [{"id": name, "max_model_len": self.max_model_len} for name in self.models]
        return web.json_response({"object": "list", "data": data})

    async def _reply(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        self.paths.append(request.path)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            outcome = self.script(body)
            if inspect.isawaitable(outcome):
                outcome = await outcome
            if self.delay or outcome is HANG:
                await asyncio.sleep(3600 if outcome is HANG else self.delay)
        finally:
            self.in_flight -= 1
        if outcome is CUT:
            request.transport.abort()
            return web.Response()
        if isinstance(outcome, web.StreamResponse):
            return outcome
        if isinstance(outcome, Error):
            error = {name: getattr(outcome, name) for name in ("message", "type", "code", "param")}
            return web.json_response(
                {"error": error}, status=outcome.status, headers=outcome.headers
            )
        answer = outcome if isinstance(outcome, Answer) else Answer(outcome)
        return web.json_response(completion_of(body, answer))


def completion_of(body, answer):
    choice = {"index": 0, "finish_reason": answer.finish_reason}
    if "prompt" in body:
        choice["text"] = answer.content
    else:
        choice["message"] = {"role": "assistant", "content": answer.content, **answer.message}
    prompt_tokens = len(prompt_of(body)) // 4 + 1
    return {
        "id": "scripted",
        "object": "text_completion" if "prompt" in body else "chat.completion",
        "created": 0,
        "model": body.get("model"),
        "choices": [choice],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": answer.reply_tokens,
            "total_tokens": prompt_tokens + answer.reply_tokens,
        },
    }
