"""Cells that hold several labels, however a person or a program wrote them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

from shortlist.data.texts import as_text
from shortlist.errors import ShortlistError, option_name

JOINER = "|"
VECTOR = "vector"  # A column's form is this, or the sign that joins its labels.
_USUAL_JOINERS = (";", ",")
_OTHER_JOINERS = ("\n", "\t", *"/+&#:~^*\\、，；·•", " and ", " - ", " ")
_BRACKETS = ("[]", "()", "{}")
_BETWEEN_ITEMS = re.compile(
    r"""(?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?<=['"\d.])\s++(?=['"\d-])"""
)
_FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


def find_form(cells: Sequence[Any]) -> str:
    """How a column holds several labels in a cell. A form that would give nonsense is refused."""
    filled = [cell for cell in cells if isinstance(cell, Iterable)]
    texts = {cell.strip() for cell in filled if isinstance(cell, str)} - {""}
    others = [cell for cell in filled if not isinstance(cell, str)]
    if _are_vectors([*texts, *others]):
        return VECTOR
    if any(map(_is_collection, others)) or any(_written_list(text) is not None for text in texts):
        return JOINER
    return _joiner({text.lower() for text in texts})


def split_cells(
    cells: Sequence[Any], form: str | None = None, is_known: Callable[[str], bool] | None = None
) -> list[Iterable[Any] | None]:
    """The values in each cell of a column, which a list or `JOINER` gives in any `form`.

    A text that is no known label, but known labels joined by another sign, gives those.
    """
    form = form or find_form(cells)

    @cache
    def split_text(text: str) -> list[Any]:
        if (values := _written_list(text.strip())) is not None:
            return values
        if is_known and JOINER not in text and not is_known(text):
            for joiner in (*_USUAL_JOINERS, *_OTHER_JOINERS):
                if (parts := _parts(text, joiner)) and all(map(is_known, parts)):
                    return parts
        return text.split(JOINER if JOINER in text or form == VECTOR else form)

    def split(cell: Any) -> Iterable[Any] | None:
        if form == VECTOR and (flags := _flags(cell)):
            return [place for place, flag in enumerate(flags) if flag]
        values = split_text(cell) if isinstance(cell, str) else _values(cell)
        if form == VECTOR and not any(map(as_text, values)):
            return None  # Beside zeros, a blank is unknown.
        return values

    return list(map(split, cells))


def only_label(cell: Any) -> Any:
    """The cell of a single-label column, which an annotation tool may have put in a list."""
    if isinstance(cell, str):
        values = _written_list(cell.strip()) if "[" in cell[:2] else None
        # Such a text as `[1, 5]` may be the name of a class.
        if values is None or (len(values) > 1 and not all(isinstance(v, str) for v in values)):
            return cell
    elif _is_collection(cell):
        values = _values(cell)
    else:
        return cell
    if len(values) > 1:
        raise ShortlistError(
            f"The label {str(cell)[:80]} is a list. For several labels a row, set "
            f"{option_name('multi_label', True)}."
        )
    return values[0] if values else None


def _values(cell: Any) -> list[Any]:
    if isinstance(cell, Mapping):
        flags = {name: _FLAGS.get(str(value).lower()) for name, value in cell.items()}
        if None in flags.values():
            raise ShortlistError(
                f"The label {str(cell)[:80]} is an object. Give the labels' names, or an object "
                "with 0 or 1 for each name."
            )
        return [name for name in flags if flags[name]]
    return list(cell) if _is_collection(cell) else [cell]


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
            if isinstance(values, dict):
                break
    else:
        return None
    return _values(values)


def _python_values(text: str) -> Any:
    # NumPy writes no commas, and Python would join neighbouring strings into one.
    return ast.literal_eval(_BETWEEN_ITEMS.sub(lambda found: found["string"] or ",", text))


def _items(cell: Any) -> list[str]:
    """What a cell would hold if it were a vector."""
    if not isinstance(cell, str):
        is_list = _is_collection(cell) and not isinstance(cell, Mapping | set)
        return [str(item).lower() for item in cell] if is_list else []
    text = cell.strip().lower()
    if re.fullmatch("[01]{3,}", text):
        return list(text)
    return [item.rstrip(".") for item in re.findall(r"[^\s,;|\[\]()'\"]+", text)]


def _flags(cell: Any) -> list[bool] | None:
    items = _items(cell)
    return [_FLAGS[i] for i in items] if len(items) > 1 and set(items) <= set(_FLAGS) else None


def _are_vectors(cells: list[Any]) -> bool:
    """Whether each cell marks labels by position, as in `[0, 1, 0]`."""
    vectors = [items for items in map(_items, cells) if items]
    if not vectors or min(map(len, vectors)) < 2:
        return False
    lengths, values = set(map(len, vectors)), set(chain.from_iterable(vectors))
    if len(lengths) == 1 and values <= set(_FLAGS):
        return True
    numeric = all(re.fullmatch(r"-?[\d.]+|none|null|nan|true|false", value) for value in values)
    repeating = [items for items in vectors if len(set(items)) < len(items)]
    if numeric and 2 * len(repeating) > len(vectors):
        raise ShortlistError(
            f"Label cells such as [{', '.join(repeating[0][:12])}] look like vectors with a place "
            "for each label. Make them all as long and of 0 and 1 only, or give the labels' names."
        )
    return False


def _parts(cell: str, joiner: str) -> list[str]:
    return [part.strip() for part in cell.split(joiner) if part.strip()]


def _joiner(cells: set[str]) -> str:
    """A sign joins labels if the cells are mixtures of fewer parts, or of other cells."""
    if any(JOINER in cell for cell in cells):
        return JOINER
    doubtful = []
    for joiner in (*_USUAL_JOINERS, *_OTHER_JOINERS):
        parts = {cell: set(_parts(cell, joiner)) for cell in cells}
        mixtures = {cell: own for cell, own in parts.items() if len(own) > 1}
        uses = Counter(chain.from_iterable(parts.values()))
        alone = set().union(*(own for own in parts.values() if len(own) == 1))
        of_others = [cell for cell, own in mixtures.items() if own <= alone]
        fewer = len(uses) < len(cells)
        if not mixtures:
            continue
        if joiner in _USUAL_JOINERS:
            if fewer or len(of_others) == len(mixtures) > 1:
                return joiner
            unsure = [cell for cell, own in mixtures.items() if any(uses[p] > 1 for p in own)]
        else:
            # A word that never stands alone may be part of a name, as in `late delivery`.
            in_names = joiner == " " and any(part.isalpha() for part in set(uses) - alone)
            if not in_names and len(of_others) >= max(2, len(mixtures) / 2):
                return joiner
            unsure = list(mixtures) if fewer else of_others or _two_cells(cells, joiner)
        doubtful += [(cell, joiner) for cell in sorted(unsure)[:1]]
    if doubtful:
        cell, joiner = doubtful[0]
        raise ShortlistError(
            f"Cannot tell whether {cell[:200]!r} is one label or several, joined by "
            f"{'spaces' if joiner == ' ' else repr(joiner)}. Join several with {JOINER!r}; if it "
            f"is one, put a {JOINER!r} after it."
        )
    return JOINER


def _two_cells(cells: set[str], joiner: str) -> list[str]:
    """The cells that are two others, joined."""
    return [
        cell
        for cell in cells
        for found in re.finditer(re.escape(joiner), cell[:200])
        if {cell[: found.start()].strip(), cell[found.end() :].strip()} <= cells
    ]
