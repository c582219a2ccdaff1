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


def unwrap(reply: str) -> str:
    """The answer without the thoughts before it, a code fence, or JSON's `{"label": ...}`."""
    text = reply.strip()
    if not text.startswith(("{", "```")):
        text = _END_OF_THOUGHTS.split(text, maxsplit=1)[-1].strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            # Numbers stay as they are written: 1.10 and 1.1 may be two labels.
            label = json.loads(text, parse_int=str, parse_float=str).get("label")
            return str(label) if isinstance(label, str | bool) else text
    return text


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
