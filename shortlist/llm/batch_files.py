"""The files of OpenAI's batch format, and a folder in which anyone may answer them."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from shortlist.errors import ShortlistError, option_name
from shortlist.files import atomic_path
from shortlist.scorers.base import Progress

Line = dict[str, Any]
# The round, and the question's name: a hash of all that determines its reply.
_CUSTOM_ID = re.compile(r"round(\d)-([0-9a-f]{40})")


class Unanswered(Exception):
    """The results are not there yet. The message says what to do."""


@dataclass
class Round:
    number: int
    requests: dict[str, Line]  # by name
    afford: Callable[[Iterable[str]], None]  # raises if those requests would pass a budget

    def resume(self, number: int, under_way: Collection[str]) -> None:
        """Go on counting from an earlier run's round, if that was this job's and not another's."""
        if 2 * len(self.requests.keys() & under_way) >= len(self.requests):
            self.number = max(self.number, number)

    def line(self, name: str) -> bytes:
        line = {"custom_id": f"round{self.number}-{name}", **self.requests[name]}
        return json.dumps(line).encode() + b"\n"


def name_of(line: Line) -> str:
    return line["custom_id"].partition("-")[2]


def read_lines(data: bytes) -> list[Line]:
    """Those with an id of ours. A line that is cut off or garbled counts as missing."""
    lines = []
    for text in data.splitlines():
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            if _CUSTOM_ID.fullmatch((line := json.loads(text))["custom_id"]):
                lines.append(line)
    return lines


class BatchFolder:
    """Its files are all the state there is: `requests.jsonl` is the round under way."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser()
        self._requests = self._folder / "requests.jsonl"
        self._results = self._folder / "results.jsonl"
        self._answers: list[Line] | None = None
        self._count = 0

    def send(self, round_: Round) -> int:
        """Write the requests, unless they have their results. Give the round's number."""
        written = self._requests.read_bytes() if self._requests.is_file() else b""
        ids = {name_of(line): line["custom_id"] for line in read_lines(written)}
        if written and not ids:
            raise ShortlistError(
                f"{self._requests} was not written by Shortlist, and would be replaced. Choose "
                f"another {option_name('batch_dir')}."
            )
        if ids and (first := _CUSTOM_ID.fullmatch(next(iter(ids.values())))):
            round_.resume(int(first[1]), ids)
        awaited = {ids[name] for name in ids.keys() & round_.requests}
        self._answers, self._count = self._read(awaited), len(round_.requests)
        if self._answers is None:
            round_.afford(round_.requests)
            if (data := b"".join(map(round_.line, round_.requests))) != written:
                if self._results.exists():
                    self._set_aside()
                with atomic_path(self._requests) as draft:
                    draft.write_bytes(data)
        return round_.number

    def receive(self, progress: Progress) -> Iterator[list[Line]]:
        if self._answers is None:
            stale = " The file that is there now answers none of them." * self._results.exists()
            raise Unanswered(
                f"{self._requests} holds {self._count:,} request{'s' * (self._count > 1)}. Have "
                f"{'them' if self._count > 1 else 'it'} answered in {self._results}.{stale}"
            )
        yield self._answers
        self._set_aside()

    def _read(self, awaited: set[str]) -> list[Line] | None:
        """None unless the file is this round's. In an empty one, every line is missing."""
        if not (awaited and self._results.is_file()):
            return None
        data = self._results.read_bytes()
        lines = [line for line in read_lines(data) if line["custom_id"] in awaited]
        return lines if lines or not data.strip() else None

    def _set_aside(self) -> None:
        """Under the first free number, since results are paid for and are never deleted."""
        paths = self._requests, self._results
        for number in count(1):
            targets = [path.with_suffix(f".{number}.jsonl") for path in paths]
            if not any(target.exists() for target in targets):
                break
        for path, target in zip(paths, targets, strict=True):
            with suppress(FileNotFoundError):
                path.rename(target)
