"""Cells that hold several labels, however a person or a program wrote them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from shortlist.errors import ShortlistError

JOINER = "|"
_OTHER_JOINERS = ";,"
_BRACKETS = ("[]", "()", "{}")
_BETWEEN_ITEMS = re.compile(
    r"""(?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?<=['"\d])\s++(?=['"\d-])"""
)


def split_cells(cells: Sequence[Any]) -> list[Iterable[Any]]:
    """The values in each cell of a column."""
    written = {cell: _written_list(cell.strip()) for cell in cells if isinstance(cell, str)}
    joined = {cell for cell, values in written.items() if values is None}
    plain_text = len(joined) == len(written) and not any(map(_is_collection, cells))
    joiner = _joiner(joined) if plain_text else JOINER

    def split(cell: Any) -> Iterable[Any]:
        if isinstance(cell, str):
            return cell.split(joiner) if cell in joined else written[cell] or ()
        return cell if _is_collection(cell) else [cell]

    return list(map(split, cells))


def _is_collection(cell: Any) -> bool:
    return isinstance(cell, Iterable) and not isinstance(cell, str | bytes)


def _written_list(text: str) -> list[Any] | None:
    """A JSON list, or a Python collection as pandas writes one."""
    if text == "set()":
        return []
    for parse in (json.loads, _python_values) if text[:1] + text[-1:] in _BRACKETS else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(values := parse(text), list | tuple | set):
                return sorted(values, key=str) if isinstance(values, set) else list(values)
    return None


def _python_values(text: str) -> Any:
    # NumPy writes no commas, and Python would join neighbouring strings into one.
    return ast.literal_eval(_BETWEEN_ITEMS.sub(lambda found: found["string"] or ",", text))


def _joiner(cells: set[str]) -> str:
    """A comma or semicolon joins labels only if the cells are mixtures of fewer parts."""
    if any(JOINER in cell for cell in cells):
        return JOINER
    distinct = {cell.strip().lower() for cell in cells} - {""}
    for joiner in _OTHER_JOINERS:
        parts = {cell: {part.strip() for part in cell.split(joiner)} - {""} for cell in distinct}
        uses = Counter(chain.from_iterable(parts.values()))
        mixtures = [cell for cell, own in parts.items() if len(own) > 1]
        if mixtures and len(uses) < len(distinct):
            return joiner
        if doubtful := [cell for cell in mixtures if any(uses[part] > 1 for part in parts[cell])]:
            raise ShortlistError(
                f"Cannot tell whether {min(doubtful)!r} is one label or several. Join several "
                f"with {JOINER!r}; if it is one, put a {JOINER!r} after it."
            )
    return JOINER
