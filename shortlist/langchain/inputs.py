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


def _text_keys(record: Mapping[str, Any], key: str | None, columns: Sequence[str]) -> Sequence[str]:
    if key is not None:
        if key not in record:
            raise ShortlistError(f"input_key is {key!r}, and this input has {list(record)}.")
        return [key]
    if columns and all(column in record for column in columns):
        return columns
    if usual := [name for name in _USUAL_KEYS if name in record]:
        return usual[:1]
    if len(record) == 1 and isinstance(next(iter(record.values())), str):
        return list(record)
    raise ShortlistError(
        f"Cannot tell which of the keys {list(record)} holds the text. Call it 'text', or name it "
        "with input_key."
    )
