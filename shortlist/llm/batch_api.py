"""OpenAI's Batch API. The journal lists the batches under way, so that none is submitted twice."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypedDict

from filelock import FileLock
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from shortlist.errors import JobStopped, option_name
from shortlist.llm import sender
from shortlist.llm.backends.base import RequestFailed, redact
from shortlist.llm.backends.errors import ServerError, connection_failure
from shortlist.llm.backends.http import OpenAIBackend
from shortlist.llm.background import in_background
from shortlist.llm.batch_files import Line, Round, read_lines
from shortlist.llm.journal import Journal, journal_path
from shortlist.scorers.base import Progress

logger = logging.getLogger("shortlist")
MOST_REQUESTS, MOST_BYTES = 50_000, 200_000_000  # of one batch
# In seconds.
FIRST_POLL, LONGEST_POLL = 0.5, 60.0
_KEPT_FOR = 31 * 24 * 3600  # by then the server has deleted a batch's files
_ENDED = ("completed", "expired", "cancelled", "failed")
_RECORD = "batches under way"


class Submission(TypedDict):
    """Recorded once its file is uploaded, and before the batch is made, which is what costs."""

    file: str
    batch: str | None
    endpoint: str
    round: int
    names: list[str]  # of the questions whose results have yet to be read
    time: float


class _Rejected(JobStopped):
    """The server does not have, or will not take, this file or batch."""


class BatchAPI:
    def __init__(self, backend: OpenAIBackend, journal: Journal, ended: threading.Event) -> None:
        self._backend, self._journal, self._ended = backend, journal, ended
        self._server = backend.servers[0]
        self._awaited: list[Submission] = []
        self._names: set[str] = set()

    def send(self, round_: Round) -> int:
        """Submit the requests that are in no batch yet. Give the round's number."""
        in_background(self._backend.prepare()).result()
        self._names = set(round_.requests)
        with self._submissions() as known:
            self._awaited = [own for own in known if not self._names.isdisjoint(own["names"])]
            covered = {name for own in self._awaited for name in own["names"]}
            round_.resume(max((own["round"] for own in self._awaited), default=0), covered)
            for own in self._awaited:
                if not own["batch"]:
                    self._start(own, known, maybe_started=True)
            if new := [name for name in round_.requests if name not in covered]:
                round_.afford(round_.requests)
            for names in _parts(round_, new):
                own = self._upload(round_, names)
                known.append(own)
                self._save(known)
                self._start(own, known, maybe_started=False)
                self._awaited.append(own)
        return round_.number

    def receive(self, progress: Progress) -> Iterator[list[Line]]:
        """Each batch's lines, once it has ended."""
        for own in self._awaited:
            try:
                batch = self._wait(own, progress)
                files = filter(None, [batch.output_file_id, batch.error_file_id])
                lines = [line for file in files for line in read_lines(self._download(file))]
            except _Rejected as error:
                self._forget(own)
                raise JobStopped(f"{error} The next run submits its requests anew.") from None
            yield lines
            self._forget(own)
            if batch.status in ("failed", "cancelled"):
                errors = (batch.errors and batch.errors.data) or []
                said = "; ".join(dict.fromkeys(str(error.message) for error in errors))
                cause = f": {redact(said, [self._server.client.api_key])}" if said else ""
                ended = "failed" if batch.status == "failed" else "was cancelled"
                raise JobStopped(f"The batch {batch.id} {ended}{cause}.")

    def _upload(self, round_: Round, names: list[str]) -> Submission:
        data = "requests.jsonl", b"".join(map(round_.line, names))
        file = self._call(lambda client: client.files.create(file=data, purpose="batch")).id
        endpoint = round_.requests[names[0]]["url"]
        return Submission(
            file=file,
            batch=None,
            endpoint=endpoint,
            round=round_.number,
            names=names,
            time=time.time(),
        )

    def _start(self, own: Submission, known: list[Submission], maybe_started: bool) -> None:
        async def find_or_create(client: Any) -> str:
            nonlocal maybe_started
            # A kill or a lost response may have kept the batch's id from being recorded.
            if maybe_started:
                async for batch in client.batches.list(limit=100):
                    if batch.input_file_id == own["file"]:
                        return batch.id
            maybe_started = True
            wanted = {"input_file_id": own["file"], "endpoint": own["endpoint"]}
            return (await client.batches.create(**wanted, completion_window="24h")).id

        try:
            own["batch"] = self._call(find_or_create)
        except _Rejected:
            known.remove(own)
            raise
        finally:
            self._save(known)

    def _wait(self, own: Submission, progress: Progress) -> Any:
        step, size, pause = f"Round {own['round']} of batches", len(own["names"]), FIRST_POLL
        logger.warning(
            f"Waiting for the batch {own['batch']} of {size:,} requests, which may take a day. "
            "It goes on if you stop, and the same job then picks it up."
        )
        while True:
            batch = self._call(lambda client: client.batches.retrieve(own["batch"]))
            if batch.status in _ENDED:
                progress(step, size, size)
                return batch
            progress(step, min(size, getattr(batch.request_counts, "completed", 0)), size)
            if self._ended.wait(pause):
                raise CancelledError
            pause = min(1.5 * pause, LONGEST_POLL)

    def _download(self, file: str) -> bytes:
        return self._call(lambda client: client.files.content(file)).content

    def _forget(self, done: Submission) -> None:
        """Another job may still be waiting for the batch's other questions."""
        with self._submissions() as known:
            for own in known:
                if own["file"] == done["file"]:
                    own["names"] = [name for name in own["names"] if name not in self._names]
            self._save([own for own in known if own["names"]])

    @contextmanager
    def _submissions(self) -> Iterator[list[Submission]]:
        """Under a lock, so that two jobs at once do not both submit a question."""
        with FileLock(f"{journal_path(self._backend.options.cache_dir)}.batches.lock", mode=0o600):
            known = (self._journal.recall(_RECORD) or {}).get("submissions", [])
            yield [own for own in known if time.time() - own["time"] < _KEPT_FOR]

    def _save(self, known: list[Submission]) -> None:
        self._journal.remember(_RECORD, {"submissions": known})

    def _call(self, work: Callable[[Any], Awaitable[Any]]) -> Any:
        retrying = Retrying(
            stop=stop_after_attempt(sender.ATTEMPTS),
            wait=wait_exponential(5 * sender.FIRST_BACKOFF),
            retry=retry_if_exception(lambda e: isinstance(e, RequestFailed) and e.retry),
            reraise=True,
        )
        try:
            return retrying(lambda: in_background(self._attempt(work)).result())
        except RequestFailed as error:
            raise JobStopped(f"The Batch API at {self._server.url} fails: {error.cause}.") from None

    async def _attempt(self, work: Callable[[Any], Awaitable[Any]]) -> Any:
        import openai

        server, keys = self._server, [self._server.client.api_key]
        try:
            async with asyncio.timeout(sender.LONGEST_TIMEOUT):
                return await work(server.client)
        except (openai.APIConnectionError, TimeoutError, ValueError, AttributeError) as failed:
            raise connection_failure(failed, server.url, keys) from None
        except openai.APIStatusError as failed:
            error = ServerError(failed.status_code, failed.body, failed.response.headers, "")
        if error.status in (400, 404, 405):
            raise _Rejected(
                f"The Batch API at {server.url} refused a file or a batch (HTTP {error.status}, "
                f"{redact(error.message, keys)}). For a server that has no such API, use "
                f"{option_name('batch_dir')}."
            )
        raise error.exception(f"The Batch API at {server.url}", server.credentials.advice, keys)


def _parts(round_: Round, names: list[str]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for name in names:
        length = len(round_.line(name))
        if part and (len(part) == MOST_REQUESTS or size + length > MOST_BYTES):
            yield part
            part, size = [], 0
        part.append(name)
        size += length
    if part:
        yield part
