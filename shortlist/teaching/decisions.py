"""What a person has decided in a review, in a log that only grows: one JSON object a line."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from shortlist.data.duplicates import text_key
from shortlist.data.labels import Label
from shortlist.errors import JobStopped, ShortlistError

# By task; a single-label task has a list of one.
Labels = dict[str, list[Label]]

_HEADER = b'{"shortlist_review": 1}\n'


@dataclass(frozen=True)
class Decision:
    """It names texts and not rows, so it outlives a sorted or extended input."""

    number: int
    texts: list[str]  # the one shown, then any that were confirmed with it
    labels: Labels | None  # None: skipped
    blind: bool = False  # a random row, shown without suggestions
    # Rows that the queue would have asked about with this one, had they not been random rows.
    passed_over: list[str] = field(default_factory=list)


class DecisionLog:
    """A change is on disk when its method returns. Without a path, nothing is stored."""

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = None if path is None else Path(path)
        self.made: list[Decision] = []  # undone ones too; a decision's number is its place, from 1
        self.standing: dict[int, Decision] = {}
        self._by_text: dict[str, list[Decision]] = defaultdict(list)
        self.key = cache(text_key)
        self._file: BinaryIO | None = None
        if self.path:
            self._open(self.path)

    @property
    def version(self) -> tuple[int, int]:
        """It changes with every decision and every undo."""
        return len(self.made), len(self.standing)

    def about(self, key: str) -> Decision | None:
        """The decision in force for a `text_key`."""
        own = self._by_text.get(key)
        return own[-1] if own else None

    def add(self, texts: list[str], labels: Labels | None, **more: Any) -> Decision:
        self._append(asdict(Decision(len(self.made) + 1, texts, labels, **more)))
        return self.made[-1]

    def undo(self, number: int) -> None:
        """Whatever the decision replaced stands again."""
        if number in self.standing:
            self._append({"undo": number})

    def close(self) -> None:
        if self._file and not self._file.closed:
            self._file.close()
            with suppress(OSError):
                os.unlink(self._lock.lock_file)
            self._lock.release()

    def _apply(self, entry: dict[str, Any]) -> None:
        if "undo" in entry:
            undone = self.standing.pop(entry["undo"])
            for text in undone.texts:
                self._by_text[self.key(text)].remove(undone)
            return
        self.made.append(decision := Decision(**entry))
        self.standing[decision.number] = decision
        for text in decision.texts:
            self._by_text[self.key(text)].append(decision)

    def _append(self, entry: dict[str, Any]) -> None:
        self._write(json.dumps(entry).encode() + b"\n")
        self._apply(entry)

    def _write(self, line: bytes) -> None:
        if not self._file:
            return
        try:
            self._file.truncate(self._length)  # A crash or a full disk can leave half a line.
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise JobStopped(
                f"Cannot write {self.path}: {error.strerror}. This answer is not saved."
            ) from error
        self._length: int = self._file.tell()

    def _open(self, path: Path) -> None:
        self._lock = FileLock(f"{path}.lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115 (it lasts until `close`)
            *lines, unfinished = (content := path.read_bytes()).split(b"\n")
        except Timeout:
            raise ShortlistError(
                f"Another review is writing {path}. Use its page, or stop it first."
            ) from None
        except OSError as error:
            raise ShortlistError(
                f"Cannot write {path}: {error.strerror}. Choose a place that you can write to."
            ) from error
        self._length, number = len(content) - len(unfinished), 1
        try:
            if not _HEADER.startswith(content[: len(_HEADER)]):
                raise ValueError
            for number, line in enumerate(lines[1:], 2):  # noqa: B007 (the message names it)
                self._apply(json.loads(line))
        except (ValueError, TypeError, KeyError):
            self.close()
            raise ShortlistError(
                f"{path}, line {number}: this release cannot read it as a review's log. Restore "
                "the file, or choose another output."
            ) from None
        if not lines:
            self._write(_HEADER)
