"""Read JSON Lines."""

import json
from collections.abc import Iterator
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.jobs.tables.delimited import FENCE
from shortlist.jobs.tables.header import is_blank
from shortlist.jobs.tables.table import Table, check_lengths, check_width
from shortlist.jobs.tables.text import TextFile


def read_jsonl(file: TextFile) -> Table:
    keys: dict[str, None] = {}
    n_rows = 0
    for number, record in _records(file):
        check_lengths(file.name, "line", number, record.values())
        keys.update(dict.fromkeys(record))
        check_width(file.name, len(keys))
        n_rows += not _is_empty(record)
    if not keys:
        raise ShortlistError(f"{file.name} is empty: it has no records.")

    def rows() -> Iterator[list[Any]]:
        for _, record in _records(file):
            if not _is_empty(record):
                yield [record.get(key) for key in keys]

    return Table(file.name, list(keys), n_rows, rows)


def starts_with_record(file: TextFile) -> bool:
    try:
        return next(_records(file), None) is not None
    except ShortlistError:
        return False


def _is_empty(record: dict[str, Any]) -> bool:
    return all(map(is_blank, record.values()))


def _records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file.lines(), 1):
        line = line.strip()
        if not line or line.startswith((FENCE, "//")):
            continue
        try:
            record = json.loads(line.removesuffix(","), strict=False)
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else "too large or deep"
            raise _not_a_record(file, number, line, f"is not valid JSON ({reason})") from error
        if not isinstance(record, dict):
            raise _not_a_record(file, number, line, "is not a JSON object")
        yield number, record


def _not_a_record(file: TextFile, number: int, line: str, problem: str) -> ShortlistError:
    if line.startswith("["):
        problem = "starts a JSON array"
    return ShortlistError(
        f"{file.name}, line {number}: {line[:60]!r} {problem}. "
        'JSON Lines has one whole object on each line, such as {"text": "..."}.'
    )
