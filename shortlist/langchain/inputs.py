"""What the adapters are given: a classifier, and whatever a chain passes along."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from sklearn.utils.validation import check_is_fitted

from shortlist.classifier import ShortlistClassifier
from shortlist.data.texts import as_text, as_texts
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.header import fold
from shortlist.model.model import Model

_USUAL_KEYS = ("text", "input", "query", "question", "page_content")


def model_of(classifier: ShortlistClassifier) -> Model:
    if not isinstance(classifier, ShortlistClassifier):
        raise ShortlistError(
            f"Expected a fitted ShortlistClassifier, and got {type(classifier).__name__}. "
            "Open a saved model with shortlist.load(path)."
        )
    check_is_fitted(classifier)
    return classifier.model_


def text_of(value: Any, key: str | None = None, columns: Sequence[str] = ()) -> str:
    """The text of an input. `columns` are those that the model was fitted on."""
    if isinstance(value, str) or pd.api.types.is_scalar(value):
        return as_text(value)
    if isinstance(value, Document):
        return as_text(value.page_content)
    if isinstance(value, BaseMessage):
        return as_text(value.text)
    if isinstance(value, Mapping):
        cells = [text_of(value[name]) for name in _text_keys(value, key, columns)]
        return cells[0] if len(cells) == 1 else as_texts(np.array([cells], dtype=object))[0]
    raise ShortlistError(
        f"Cannot take a text from a {type(value).__name__}. Pass a string, a dict, a Document or "
        "a message; for several texts, use batch."
    )


def _spelt(record: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """The record's keys for those names. As in a table's header, case and spacing don't count."""
    keys = {} if record.keys() >= set(names) else {fold(key): key for key in record}
    return [n if n in record else keys[fold(n)] for n in names if n in record or fold(n) in keys]


def _text_keys(record: Mapping[str, Any], key: str | None, columns: Sequence[str]) -> Sequence[str]:
    if key is not None:
        if not (named := _spelt(record, [key])):
            raise ShortlistError(f"input_key is {key!r}, and this input has {list(record)}.")
        return named
    if columns and len(named := _spelt(record, columns)) == len(columns):
        return named
    if usual := _spelt(record, _USUAL_KEYS):
        return usual[:1]
    if len(record) == 1 and isinstance(next(iter(record.values())), str):
        return list(record)
    raise ShortlistError(
        f"Cannot tell which of the keys {list(record)} holds the text. Call it 'text', or name it "
        "with input_key."
    )
