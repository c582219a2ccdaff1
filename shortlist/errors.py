"""The errors that users are meant to read."""

from collections.abc import Collection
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
