"""A reply to the one label that it spells exactly."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

_QUOTES = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’", "„": "“", "«": "»"}
# Some chat templates write the opening tag themselves, so only the closing one is looked for.
_END_OF_THOUGHTS = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/think\]", re.IGNORECASE)
_FENCED = re.compile(r"```(?: ?[a-z]* ?\r?\n|json(?= *\{))?(.*)```", re.IGNORECASE | re.DOTALL)


class LabelMatcher:
    def __init__(self, *spellings: Sequence[str]) -> None:
        """Each argument lists the labels, in the same order."""
        self._exact = {name: number for names in spellings for number, name in enumerate(names)}
        folded = {(name.casefold(), number) for name, number in self._exact.items()}
        owners = Counter(name for name, _ in folded)
        self._folded = {name: number for name, number in folded if owners[name] == 1}

    def match(self, reply: str) -> int | None:
        for text in chain(_trimmings(reply), _trimmings(unwrap(reply))):
            number = self._exact.get(text, self._folded.get(text.casefold()))
            if number is not None:
                return number
        return None


def unfenced(reply: str) -> str:
    """The answer without the thoughts before it, or a code fence."""
    text = reply.strip()
    if not text.startswith(("{", "```")):
        text = _END_OF_THOUGHTS.split(text, maxsplit=1)[-1].strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    return text


def unwrap(reply: str) -> str:
    """The bare answer, also without JSON's `{"label": ...}`."""
    text = unfenced(reply)
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            # Numbers stay as they are written: 1.10 and 1.1 may be two labels.
            label = json.loads(text, parse_int=str, parse_float=str).get("label")
            return str(label) if isinstance(label, str | bool) else text
    return text


def answers_in(reply: str, task: str, shared: bool) -> tuple[list[str], bool]:
    """What a reply may have answered for one task, and whether it gave that as a JSON list.

    A reply to a question that is `shared` by tasks or labels may also hold them side by side.
    """
    text = unfenced(reply)
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            found = json.loads(text, parse_int=str, parse_float=str)
            if isinstance(found, dict):
                found = {name.casefold(): value for name, value in found.items()}
                found = found.get(task.casefold(), found.get("label"))
            if isinstance(found, list):
                return [reply, *map(str, found)], True
            if found is not None:
                return [str(found)], False
    pieces = re.split(r"\n| \| |; ", text) if shared else []
    return [reply, *(re.sub(rf"(?i)^\s*{re.escape(task)}:", "", piece) for piece in pieces)], False


def _trimmings(reply: str) -> Iterator[str]:
    """The least trimmed first, since a label may itself end in a stop or stand in quotes."""
    text = reply.strip()
    yield text
    if stopped := text.endswith("."):
        text = text[:-1].rstrip()
        yield text
    if len(text) > 1 and _QUOTES.get(text[0]) == text[-1]:
        text = text[1:-1].strip()
        yield text
        if not stopped and text.endswith("."):
            yield text[:-1].rstrip()
