"""Every reply, kept in SQLite as it arrives, so that nothing paid for is asked for twice."""

import errno
import hashlib
import json
import os
import sqlite3
import threading
import weakref
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_dir

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.llm.backends.base import Question, Reply

FORMAT_VERSION = 1
# too_long is among these because it costs nothing, and passes when a server gets a longer window.
PASSING_FAILURES = ("timeout", "server_error", "too_long")

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL, cap INTEGER) WITHOUT ROWID;
CREATE TABLE records (key BLOB PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Where two jobs asked at once, a failure never replaces a whole reply.
_ADD = """INSERT INTO replies VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE
SET reply = excluded.reply, cap = excluded.cap WHERE json_extract(replies.reply, '$.failure') != ''
"""


def journal_path(cache_dir: str | os.PathLike[str] | None) -> Path:
    folder = cache_dir or os.environ.get("SHORTLIST_CACHE_DIR") or user_cache_dir("shortlist")
    return Path(folder).expanduser().absolute() / "replies.sqlite"


class Journal:
    """One LLM's replies and records. With no path they last as long as this object."""

    def __init__(self, path: Path | None, identity: str) -> None:
        self._path = path
        self._identity = identity
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def key(self, question: Question) -> bytes:
        parts: list[Any] = [question.prompt, question.choices]
        if question.fields or question.generation:  # the keys of other questions stay as released
            parts += [
                [(f.name, f.choices, f.several) for f in question.fields],
                question.generation,
            ]
        return self._hash(*parts)

    def find(self, key: bytes, cap: int | None) -> Reply | None:
        """The recorded reply, unless it was cut short and `cap` leaves it more room."""
        row = self._execute("SELECT reply, cap FROM replies WHERE key = ?", key)
        if row is None:
            return None
        fields, old_cap = json.loads(row[0]), row[1]
        if fields["log_likelihoods"] is not None:
            fields["log_likelihoods"] = tuple(fields["log_likelihoods"])
        reply = Reply(**fields)
        more_room = cap != old_cap and (cap is None or cap > (old_cap or reply.reply_tokens))
        return None if reply.failure == "truncated" and more_room else reply

    def add(self, key: bytes, reply: Reply, cap: int | None) -> None:
        if reply.failure not in PASSING_FAILURES:
            self._execute(_ADD, key, json.dumps(asdict(reply)), cap)

    def remember(self, name: str, value: dict[str, Any]) -> None:
        self._execute("REPLACE INTO records VALUES (?, ?)", self._hash(name), json.dumps(value))

    def recall(self, name: str) -> dict[str, Any] | None:
        row = self._execute("SELECT value FROM records WHERE key = ?", self._hash(name))
        return None if row is None else json.loads(row[0])

    def _hash(self, *parts: object) -> bytes:
        return hashlib.sha256(json.dumps([self._identity, *parts]).encode()).digest()

    def _execute(self, statement: str, *values: object) -> Any:
        try:
            with self._lock:
                self._connection = self._connection or self._open()
                return self._connection.execute(statement, values).fetchone()
        except (OSError, sqlite3.Error) as error:
            problem = f"The reply journal {self._path} cannot be used: {error}."
            if _may_pass(error):
                raise JobStopped(f"{problem} Check that its disk has room.") from None
            advice = f"Choose another {option_name('cache_dir')}, or remove a damaged file."
            raise ShortlistError(f"{problem} {advice}") from None

    def _open(self) -> sqlite3.Connection:
        if self._path is None:
            # A temporary database, which moves to a nameless file once it outgrows its cache.
            return self._connect("")
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite does not wait for another process that is turning the same file to WAL.
        with FileLock(f"{self._path}.lock", mode=0o600):
            # Only when new: closing any handle on the file drops this process's SQLite locks.
            if not self._path.exists():
                self._path.touch(mode=0o600)
            return self._connect(self._path)

    def _connect(self, target: Path | str) -> sqlite3.Connection:
        database = sqlite3.connect(
            target, timeout=30, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, database.close).atexit = False
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise ShortlistError(
                f"The reply journal {target} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Shortlist, or use another {option_name('cache_dir')}."
            )
        # A commit then outlives the process without waiting for the disk.
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            database.executescript(_SCHEMA)
        return database


def _may_pass(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)
