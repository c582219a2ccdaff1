"""Users' input to a list of texts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from shortlist.data.limits import MAX_TEXT_CHARS
from shortlist.errors import ShortlistError

LONG_BYTES = 500  # about the 128 tokens that an encoder reads
# Up to a sentence's end or a blank line, or else a line's end, or else a space.
_PASSAGE = re.compile(
    r"\S.{0,300}?(?:[.!?…।؟][\"'”’)]?(?=\s)|[。！？]|(?=\n\s{0,9}\n)|\Z)"
    r"|\S.{0,200}(?=\n)|\S.{0,200}(?=\s)|\S.{0,200}",
    re.DOTALL,
)


class Text(str):
    """The text of several columns: their cells joined, which it also remembers apart."""

    cells: tuple[str, ...]

    def __new__(cls, cells: Iterable[str]) -> Self:
        cells = tuple(cells)
        self = super().__new__(cls, as_text("\n".join(filter(None, cells))))
        self.cells = cells
        return self

    def __reduce__(self) -> tuple[type, tuple[tuple[str, ...]]]:
        return Text, (self.cells,)

    def __eq__(self, other: object) -> bool:
        """A cache must not take a title for the same words in a body."""
        return self.cells == other.cells if isinstance(other, Text) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def cells(text: str, count: int) -> tuple[str, ...]:
    """A text as `count` columns. One that did not come in so many stands in each of them."""
    return text.cells if isinstance(text, Text) and len(text.cells) == count else (text,) * count


def is_long(text: str) -> bool:
    return len(text[: LONG_BYTES + 1].encode(errors="replace")) > LONG_BYTES


def passages_of(text: str) -> list[str]:
    """The distinct pieces of about a sentence, in order."""
    return list(dict.fromkeys(_PASSAGE.findall(text) or [""]))


def is_missing(value: Any) -> bool:
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def as_text(value: Any) -> str:
    """A cell as text: "" if it is blank."""
    if isinstance(value, Text):
        return value
    if not isinstance(value, str):
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        value = "" if is_missing(value) else str(value)
    if len(value) > MAX_TEXT_CHARS:
        raise ShortlistError(
            f"The text {value[:40]!r}... has {len(value):,} characters, and the limit is "
            f"{MAX_TEXT_CHARS:,}. Shorten or split it."
        )
    if not value.isascii():
        # Half of a surrogate pair, as cut-off JSON holds, would stop a tokenizer.
        value = value.encode(errors="replace").decode()
    return value.strip()


def as_texts(X: Any, columns: Sequence[str] = ()) -> list[str]:
    """One text a row. A table's cells are joined: `columns` if it has them, else all."""
    if hasattr(type(X), "toarray"):
        raise ShortlistError("Got a sparse matrix. Pass the texts themselves, not their features.")
    if not isinstance(X, Iterable) and hasattr(X, "__array__"):
        X = np.asarray(X)
    if isinstance(X, str | bytes | Mapping) or not isinstance(X, Iterable):
        raise ShortlistError(
            f"Expected a list, array, Series or DataFrame of texts, and got {type(X).__name__}. "
            "Wrap a single text in a list."
        )
    if isinstance(X, pd.DataFrame):
        X = _text_columns(X, columns).to_numpy(dtype=object)
    if isinstance(X, np.ndarray) and X.ndim == 2:
        rows = ([as_text(cell) for cell in row] for row in X.tolist())
        return [row[0] if len(row) == 1 else Text(row) for row in rows]
    return [as_text(value) for value in (X.tolist() if hasattr(X, "tolist") else X)]


def _text_columns(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    named = frame.rename(columns=str)
    if columns and set(columns) <= set(named.columns):
        return named[list(columns)]
    if columns and frame.shape[1] != len(columns):
        raise ShortlistError(
            f"The model was fitted on the columns {list(columns)}, and this table has "
            f"{list(named.columns)}. Pass just the column that holds the text."
        )
    return frame
