"""Embeddings from a server with OpenAI's /v1/embeddings, under an LLM's rules for keys."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np

from shortlist.errors import JobStopped, option_name
from shortlist.llm.backends.errors import ServerError, connection_failure
from shortlist.llm.backends.hosted import Credentials
from shortlist.llm.backends.http import Server
from shortlist.llm.background import in_background
from shortlist.llm.options import check_url, check_variable

_BATCH_TEXTS = 32  # the most that Text Embeddings Inference takes by default
_IN_FLIGHT = 4
_PATIENCE = {"max_retries": 4, "timeout": 120.0}


class EmbeddingServer:
    """A pickle of it holds the name of the key's variable, and never the key."""

    def __init__(self, url: str, key_env: str | None) -> None:
        check_url(url, option_name("encoder_url"))
        if key_env is not None:
            check_variable(option_name("encoder_key_env"), key_env)
        self._url, self._key_env = url.rstrip("/"), key_env
        self._credentials = Credentials("openai", self._url, key_env, "encoder_key_env")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url, self._key_env)

    def __call__(self, model: str, texts: Sequence[str]) -> np.ndarray:
        return in_background(self._embed(model, texts)).result()

    async def _embed(self, model: str, texts: Sequence[str]) -> np.ndarray:
        client, parts = Server(self._url, self._credentials).client, []
        batches = [texts[start:][:_BATCH_TEXTS] for start in range(0, len(texts), _BATCH_TEXTS)]
        for start in range(0, len(batches), _IN_FLIGHT):
            requests = [self._request(client, model, own) for own in batches[start:][:_IN_FLIGHT]]
            parts += await asyncio.gather(*requests)
        return np.vstack(parts)

    async def _request(self, client: Any, model: str, texts: Sequence[str]) -> np.ndarray:
        import openai

        name, keys = f"The encoder {model} at {self._url}", [client.api_key]
        # An empty input is refused.
        body = {"model": model, "input": [t or "?" for t in texts], "encoding_format": "float"}
        try:
            reply = await client.post("/embeddings", body=body, cast_to=object, options=_PATIENCE)
            by_index = {item["index"]: item["embedding"] for item in reply["data"]}
            vectors = np.array([by_index[n] for n in range(len(texts))], np.float32)
            if vectors.ndim == 2 and vectors.size and np.isfinite(vectors).all():
                return vectors
        except openai.APIStatusError as failed:
            error = ServerError(failed.status_code, failed.body, failed.response.headers, "")
            raise JobStopped(str(error.exception(name, self._credentials.advice, keys))) from None
        except openai.APIConnectionError as failed:
            raise JobStopped(str(connection_failure(failed, self._url, keys))) from None
        except (LookupError, TypeError, ValueError):
            pass
        raise JobStopped(f"{name} did not send one vector a text. Check the name and the URL.")
