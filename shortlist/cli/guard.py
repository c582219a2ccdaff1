"""Turn a command's errors into messages and exit statuses, and its warnings into plain lines."""

import functools
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

from shortlist.cli.printing import say
from shortlist.errors import JobStopped, ShortlistError, ShortlistWarning, options_as_flags

STOPPED, BAD_INPUT = 1, 2
_RESUMES = "The same command resumes the job."
_said: set[str] = set()


def notify(message: object, prefix: str = "") -> None:
    """Print a message of the library's, unless this command has printed it before."""
    if str(message) not in _said:
        _said.add(str(message))
        say(prefix + str(message), "yellow" if prefix else "")


def warn(message: object) -> None:
    notify(message, "Warning: ")


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        try:
            with options_as_flags(), _plain_messages():
                command(**arguments)
        except ShortlistError as error:
            _fail(BAD_INPUT, f"Error: {error}")
        except JobStopped as error:
            opening = "" if str(error).startswith("Stopped") else "Stopped: "
            ending = "" if "same command" in str(error) else f" {_RESUMES}"
            _fail(STOPPED, f"{opening}{error}{ending}")
        except KeyboardInterrupt:
            _fail(STOPPED, f"Stopped: interrupted. {_RESUMES}")
        except MemoryError:
            _fail(STOPPED, f"Stopped: out of memory. Close other programs. {_RESUMES}")
        except BrokenPipeError:
            raise  # Typer ends quietly when the next program in a pipe stops reading.
        except OSError as error:
            _fail(STOPPED, f"Stopped: {error}. {_RESUMES}")

    return wrapper


def _fail(status: int, message: str) -> NoReturn:
    say(message, "red")
    raise typer.Exit(status)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notify(record.getMessage())


@contextmanager
def _plain_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("shortlist"), _Handler()
    propagates, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    _said.clear()
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(
            record=True, action="default", category=ShortlistWarning
        ) as caught:
            yield
    finally:
        for warning in caught:  # Last, where they are not scrolled away by the summary.
            warn(warning.message)
        logger.removeHandler(handler)
        logger.propagate = propagates
