"""Turn a command's errors into messages and exit statuses, and its warnings into plain lines."""

import functools
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from shortlist.cli.printing import input_notes, say
from shortlist.errors import JobStopped, ShortlistError, ShortlistWarning, options_as_flags

STOPPED, BAD_INPUT = 1, 2
_CAUSES = {KeyboardInterrupt: "interrupted.", MemoryError: "out of memory. Close other programs."}
_said: set[str] = set()


def notify(*messages: object, prefix: str = "") -> None:
    """Print the library's messages, but for those that this command has printed before."""
    for message in map(str, messages):
        if message not in _said:
            _said.add(message)
            say(prefix + message, "yellow" if prefix else "")


warn = functools.partial(notify, prefix="Warning: ")


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        try:
            with options_as_flags(), _plain_messages():
                command(**arguments)
        except ShortlistError as error:
            say(f"Error: {error}", "red")
            raise typer.Exit(BAD_INPUT) from None
        except BrokenPipeError:
            raise  # Typer ends quietly when the next program in a pipe stops reading.
        except (JobStopped, KeyboardInterrupt, MemoryError, OSError) as error:
            cause = next((text for kind, text in _CAUSES.items() if isinstance(error, kind)), "")
            cause = cause or f"{str(error).removesuffix('.')}."
            opening = "" if cause.startswith("Stopped") else "Stopped: "
            ending = "" if "same command" in cause else " The same command resumes the job."
            say(opening + cause + ending, "red")
            raise typer.Exit(STOPPED) from None

    return wrapper


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notify(record.getMessage())
        if record.name == "shortlist.tables":
            input_notes.append(record.getMessage())


@contextmanager
def _plain_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("shortlist"), _Handler()
    propagates, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    _said.clear()
    input_notes.clear()
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(
            record=True, action="default", category=ShortlistWarning
        ) as caught:
            yield
    finally:
        warn(*(each.message for each in caught))  # Last, where the summary cannot hide them.
        logger.removeHandler(handler)
        logger.propagate = propagates
