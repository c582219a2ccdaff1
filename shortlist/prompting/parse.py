"""A reply to the one label that it spells exactly."""

from collections import Counter
from collections.abc import Iterator, Sequence

_QUOTES = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’", "„": "“", "«": "»"}


class LabelMatcher:
    def __init__(self, *spellings: Sequence[str]) -> None:
        """Each argument lists the labels, in the same order."""
        self._exact = {name: number for names in spellings for number, name in enumerate(names)}
        folded = {(name.casefold(), number) for name, number in self._exact.items()}
        owners = Counter(name for name, _ in folded)
        self._folded = {name: number for name, number in folded if owners[name] == 1}

    def match(self, reply: str) -> int | None:
        for text in _trimmings(reply):
            number = self._exact.get(text, self._folded.get(text.casefold()))
            if number is not None:
                return number
        return None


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
