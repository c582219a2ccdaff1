"""Jinja templates, sandboxed, with users' texts as plain values."""

import os
from functools import cache, lru_cache
from importlib.resources import files
from json.encoder import encode_basestring
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shortlist.errors import ShortlistError

VARIABLES = ("query", "shots", "classes", "task", "order", "descriptions", "without_shots", "label")
_BUILT_IN = "built-in"


class Example(NamedTuple):
    text: str
    label: str


def quote(text: object) -> str:
    """One quoted line, which can neither end its example nor spell a chat control token."""
    return encode_basestring(str(text)).replace("<|", "<\\u007c")


def one_line(label: object) -> str:
    """A label as prompts spell it."""
    text = str(label)
    return text if text.isprintable() and "<|" not in text else quote(text)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters["quote"] = quote


class PromptTemplate:
    """The built-in template of that kind, or the one in a user's file."""

    def __init__(self, path: str | os.PathLike[str] | None, kind: str = "single") -> None:
        self._name = _BUILT_IN if path is None else str(path)
        try:
            self.source = _built_in(kind) if path is None else Path(path).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ShortlistError(
                f"Cannot read the template {self._name[:80]!r}: "
                f"{getattr(error, 'strerror', 'it is not UTF-8')}. Give the path of a Jinja file."
            ) from None
        self._template = _compile(self.source, self._name)

    def render(self, variables: dict[str, Any]) -> str:
        try:
            return self._template.render(variables)
        except Exception as error:  # a user's template can raise whatever Python can
            raise ShortlistError(f"The template {self._name} failed: {error}.") from None


@cache
def _built_in(kind: str) -> str:
    return (files("shortlist") / "templates" / f"{kind}.jinja").read_text("utf-8")


@lru_cache(maxsize=32)
def _compile(source: str, name: str) -> Template:
    try:
        used = meta.find_undeclared_variables(_ENVIRONMENT.parse(source))
        template = _ENVIRONMENT.from_string(source)
    except TemplateSyntaxError as error:
        raise ShortlistError(f"The template {name}, line {error.lineno}: {error.message}") from None
    if name != _BUILT_IN and (unknown := sorted(used - set(VARIABLES))):
        raise ShortlistError(
            f"The template {name} uses {unknown[0]!r}. It can use: {', '.join(VARIABLES)}."
        )
    if "query" not in used:
        raise ShortlistError(
            f"The template {name} never shows the text. Add {{{{ query | quote }}}}."
        )
    template.globals = dict(template.globals)  # every render copies it, and a ChainMap is slow
    return template
