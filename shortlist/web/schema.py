"""The bodies of the service's requests and replies, for its checks and its OpenAPI schema."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from shortlist.data.limits import MAX_TEXT_CHARS
from shortlist.data.texts import Text, as_text
from shortlist.errors import ShortlistError, option_name
from shortlist.options import ServiceLimits
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.result import fields_of

_Label = str | int | float | bool
_FIELD_TYPES: dict[str, Any] = {
    "pred": _Label | list[_Label] | None,
    "confidence": float | None,
    "set": list[_Label],
    "top": list[_Label],
    "code": str | list[str | None] | None,
    "answer": _Label | None,
    "review": bool,
    **dict.fromkeys(["source", "failure", "reason", "checked"], str),
}


class Refusal(BaseModel):
    detail: str


class TextReader:
    """Reads a request's texts. Null is a blank text, and one of several columns is an object."""

    def __init__(self, columns: Sequence[str], max_texts: int) -> None:
        self._columns, self._max_texts = columns, max_texts
        item: Any = str | None
        if len(columns) > 1:
            item = dict[Literal[tuple(columns)], item] | item  # type: ignore[misc]
        self.body: Any = create_model(
            "ClassifyRequest",
            __config__=ConfigDict(extra="forbid"),
            texts=(list[item], Field(fail_fast=True)),
        )

    def read(self, body: bytes) -> list[str]:
        """No message quotes a text, since a client may log it."""
        try:
            items = self.body.model_validate(json.loads(body)).texts
        except (ValueError, RecursionError) as error:
            problem = "The body is not JSON in UTF-8"
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                problem = f"{'.'.join(map(str, ['body', *first['loc'][:2]]))}: {first['msg']}"
            raise HTTPException(422, f'{problem}. Send {{"texts": ["a text", ...]}}.') from None
        if len(items) > self._max_texts:
            limit = option_name("max_texts", self._max_texts)
            raise HTTPException(413, f"{len(items):,} texts are too many ({limit}). Split them up.")
        try:
            return list(map(self._text, items))
        except ShortlistError:
            raise HTTPException(413, f"A text has over {MAX_TEXT_CHARS:,} characters.") from None

    def _text(self, item: Any) -> str:
        if isinstance(item, dict):
            return Text(as_text(item.get(column)) for column in self._columns)
        return as_text(item)


def classify_operation(
    pipeline: Pipeline, fields: Sequence[str], limits: ServiceLimits, reader: TextReader
) -> dict[str, Any]:
    """The arguments that describe the route to FastAPI."""
    columns = {
        f"{task.name}_{name}": _FIELD_TYPES.get(name, Any)
        for task in pipeline.model.tasks
        for name in fields_of(task, pipeline.options, fields)
    }
    # Numbered, since a task's name need not be one that Python takes.
    declared: dict[str, Any] = {
        f"column{number}": (kind, Field(alias=name))
        for number, (name, kind) in enumerate(columns.items())
    }
    row: Any = create_model("Row", **declared)
    refusals = {
        401: "The token is missing or wrong.",
        413: f"Over {limits.max_bytes:,} bytes or {limits.max_texts:,} texts, or a text of over "
        f"{MAX_TEXT_CHARS:,} characters.",
        422: "The body is not as the schema says.",
        429: "The queue is full. Try again after Retry-After seconds.",
        503: "The scorer cannot work for now.",
    }
    responses: dict[Any, Any] = {
        status: {"model": Refusal, "description": text} for status, text in refusals.items()
    }
    responses[413]["content"] = {"text/plain": {"schema": {"type": "string"}}}
    content = {"application/json": {"schema": reader.body.model_json_schema()}}
    return {
        "response_model": create_model("ClassifyReply", rows=list[row]),
        "responses": responses,
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }
