"""Cell values as the formats with fewer types hold them."""

import base64
import json
from collections.abc import Iterator
from datetime import date, time
from typing import Any

import numpy as np
import pandas as pd

_PLAIN_TYPES = frozenset({str, int, bool, type(None)})


def plain(value: Any) -> Any:
    """A built-in value for a NumPy one, and None for every kind of missing value."""
    if type(value) in _PLAIN_TYPES:
        return value
    if type(value) is list:  # each row's set, so it comes early
        return list(map(plain, value))
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value):
        return None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value


def plain_rows(frame: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    return zip(*(map(plain, values.tolist()) for _, values in frame.items()), strict=True)


def as_text(value: Any) -> str:
    """The text for a value that went through `plain`."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | dict):
        return as_json(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value)


as_json = json.JSONEncoder(ensure_ascii=False, default=as_text).encode


def encodable(text: str) -> str:
    """Spell out half an emoji, which JSON can hold and UTF-8 cannot, as its JSON escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
