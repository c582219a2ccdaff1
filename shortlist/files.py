"""Files that appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

from shortlist.errors import JobStopped, ShortlistError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path that replaces `path` only if the block ends without an error.

    The path lies in a hidden folder beside the target, which is removed with all it holds, so a
    writer may keep scratch files there. Of two writers, the one that finishes last wins.
    """
    from filelock import FileLock

    target = Path(os.path.realpath(path))  # Write through a link rather than replace it.
    prefix = f".shortlist-{crc32(os.fsencode(target.name)):08x}-"
    folder = target.with_name(prefix + secrets.token_hex(8))
    lock = FileLock(f"{folder}.lock")
    in_block = False
    try:
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not a regular file"
            raise ShortlistError(f"Cannot write {path}: it is {kind}. Give a file name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        for other in target.parent.glob(prefix + "[0-9a-f]" * 16):
            with suppress(OSError), FileLock(f"{other}.lock", blocking=False):
                _remove(other)  # Its writer was killed, so the system released the lock.
        lock.acquire()  # Before the folder exists, so that nobody takes it for abandoned.
        folder.mkdir(mode=0o700)
        in_block = True
        yield folder / Path(path).name
        in_block = False
        _publish(folder / Path(path).name, target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise JobStopped(
                f"Cannot write {path}: the disk is full ({error.strerror}). "
                "Free some space and run the same command again."
            ) from error
        if in_block:  # The caller's block may fail for reasons unrelated to this file.
            raise
        raise ShortlistError(
            f"Cannot write {path}: {error.strerror}. Choose a place that you can write to."
        ) from error
    finally:
        lock.release()
        _remove(folder)


def _publish(temporary: Path, target: Path) -> None:
    with open(temporary, "rb+") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # A private file stays private when it is rewritten.
        shutil.copymode(target, temporary)
    os.replace(temporary, target)
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        os.unlink(f"{folder}.lock")
