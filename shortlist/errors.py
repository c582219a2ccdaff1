"""The errors that users are meant to read."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class ShortlistError(ValueError):
    """Bad usage or input. The message names the value and the fix. Exit status 2."""


class JobStopped(RuntimeError):
    """The job cannot go on for now, and the same call resumes it. Exit status 1."""


class ShortlistWarning(UserWarning):
    """A result is doubtful, though not impossible."""


class MissingExtra(ShortlistError, ImportError):
    """An optional dependency is not installed."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the install command unless every module can be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtra(
                f"This needs the '{extra}' extra ({module} is not installed). "
                f'In your Shortlist checkout, run: pip install ".[{extra}]"'
            )


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ShortlistError(f"Unknown {option} {value!r}. Choose one of: {', '.join(choices)}.")


_OTHER_FLAGS = {"random_state": "--seed"}
_as_flags = False


def flag(name: str) -> str:
    return _OTHER_FLAGS.get(name, "--" + name.replace("_", "-"))


def option_name(name: str, value: object = None) -> str:
    """An option as this user types it, for a message: `max_error=0.05` or `--max-error 0.05`."""
    if not _as_flags:
        return name if value is None else f"{name}={value!r}"
    return flag(name) if value is None or value is True else f"{flag(name)} {value}"


@contextmanager
def options_as_flags() -> Iterator[None]:
    """For the command line. It holds in every thread, since LLM calls run in the background."""
    global _as_flags
    before, _as_flags = _as_flags, True
    try:
        yield
    finally:
        _as_flags = before
