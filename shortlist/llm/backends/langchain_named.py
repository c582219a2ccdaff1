"""A LangChain chat model that is named as `langchain:PROVIDER:MODEL`."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.llm.backends.base import Call
from shortlist.llm.backends.errors import redact
from shortlist.llm.backends.keys import Credentials, openai_home
from shortlist.llm.backends.langchain import LangChainBackend


class NamedLangChainBackend(LangChainBackend):
    """Built on first use, with its own retries turned off."""

    remote = True

    def _adopt(self, model: str) -> None:
        self.name = f"langchain:{model}"
        self._provider, _, self._model_id = model.partition(":")
        if not self._provider or not self._model_id:
            raise ShortlistError(f"Write {self.name!r} as langchain:PROVIDER:MODEL.")
        if len(self.options.base_urls) > 1:
            raise ShortlistError(f"{self.name} takes one base_url. openai:MODEL takes several.")
        self._base_url = next(iter(self.options.base_urls), "").rstrip("/")
        self._credentials = None
        if self._provider == "openai":
            self._base_url = self._base_url or openai_home()
        if self._provider == "openai" or self.options.api_key_env:
            url = self._base_url or self.name
            self._credentials = Credentials(self._provider, url, self.options.api_key_env)
            self._key_advice = self._credentials.advice
        wanted = {"temperature": 0, **(self.options.request or {})}
        self._wanted = {name: value for name, value in wanted.items() if value is not None}
        self._parameters = dict(self._wanted)
        if self.options.max_reply_tokens:
            cap = "num_predict" if self._provider == "ollama" else "max_tokens"
            self._parameters[cap] = self.options.max_reply_tokens
        self._model = None

    def describe(self) -> dict[str, Any]:
        # A provider finds its server in variables such as ANTHROPIC_BASE_URL or OLLAMA_HOST.
        about_server = rf"{re.escape(self._provider.split('_')[0])}_\w*(URL|BASE|HOST|ENDPOINT)"
        found = sorted(v for n, v in os.environ.items() if re.fullmatch(about_server, n, re.I))
        server = self._base_url or hashlib.sha256(json.dumps(found).encode()).hexdigest()
        return {"model": self.name, "server": server, "request": self._wanted}

    def _url(self) -> str:
        return self._base_url

    def price_listing(self) -> dict[str, str] | None:
        by_provider = {"model_ref": self._model_id, "provider_id": self._provider}
        return super().price_listing() or by_provider

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        return self.options.max_reply_tokens

    async def prepare(self) -> None:
        if self._model is None:
            self._build()

    def _build(self) -> None:
        from langchain.chat_models import init_chat_model

        settings: dict[str, Any] = {"max_retries": 0, **self._parameters}
        if self._base_url:
            settings["base_url"] = self._base_url
        if self._credentials:
            self._keys = [self._credentials.key()]
            settings["api_key"] = self._keys[0]
        try:
            model = init_chat_model(self._model_id, model_provider=self._provider, **settings)
        except Exception as error:
            said = redact(str(error), self._keys)
            raise ShortlistError(f"LangChain cannot set up {self.name}: {said}.") from None
        if self._credentials and hasattr(model, "root_client"):
            self._credentials.confine(model.root_client)
        self._model = model

    def _droppable(self) -> dict[str, str]:
        caps = "max_tokens|max_completion_tokens"
        return {n: caps if n == "max_tokens" else re.escape(n) for n in self._parameters}

    def _drop(self, name: str, call: Call) -> None:
        if name in self._parameters:
            del self._parameters[name]
            self._build()
            call.note(f"{self.name} refused the parameter {name}, so the job goes on without it.")
