"""Connections to OpenAI-compatible servers, and the choice among several."""

import asyncio
import atexit
import os
import time
from contextlib import suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from shortlist.llm.backends.keys import Credentials
from shortlist.llm.background import background_loop

if TYPE_CHECKING:
    from openai import AsyncOpenAI

# In seconds.
CONNECT_TIMEOUT = 5.0
_FIRST_REST, _LONGEST_REST = 0.25, 30.0


class Server:
    def __init__(self, url: str, credentials: Credentials) -> None:
        self.url, self.credentials = url, credentials
        self._in_flight = self._sent = 0
        self._rest = self._failed_at = 0.0

    @cached_property
    def client(self) -> "AsyncOpenAI":
        import openai

        client = openai.AsyncOpenAI(
            api_key=self.credentials.key(),
            base_url=self.url,
            # The job retries, and times each request as a whole.
            max_retries=0,
            timeout=openai.Timeout(None, connect=CONNECT_TIMEOUT),
            http_client=_connections(os.getpid()),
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
def _connections(process_id: int) -> Any:
    """One pool for the process, so that a job of one row does not pay for a TLS handshake."""
    import openai

    # A redirect would carry the user's text to a server that they did not name.
    pool = openai.DefaultAioHttpClient(follow_redirects=False)

    @atexit.register
    def close() -> None:
        if os.getpid() == process_id:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(pool.aclose(), background_loop()).result(1)

    return pool
