"""Read JSON Lines, and the records in a JSON document."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from shortlist.data.cells import encodable
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.header import fold
from shortlist.jobs.tables.table import Row, Table, check_width, filled_rows, listed, unique_names
from shortlist.jobs.tables.text import FENCE, TextFile

Records = list[dict[str, Any]]
_START = re.compile(r'\s*(```\w*\s*)?(\[\s*)?\{\s*"[^"]*"\s*:')
_BETWEEN = re.compile(r"(?:[\s,]|```\w*)*+")
_DEPTH = 4  # How far down a document's records are looked for.


def looks_like_json(file: TextFile) -> bool:
    return bool(_START.match("".join(islice(file.lines(), 20))))


def read_json(file: TextFile, wanted: Sequence[str], key: str | None) -> Table:
    """JSON Lines are streamed. A document is held in memory, and `key` may name its records."""
    first: list[Any] = []
    with suppress(ShortlistError):
        for line in islice(_lines(file), 2):
            first.append(line)
    if len(first) == 2 or (first and _next_line_follows(file, first[0][0])):
        return _table(file.name, "line", lambda: _lines(file))
    values = [record for _, record in first] or _values(file)
    is_document = not first or key or re.search(r"\.json\b", file.name, re.IGNORECASE)
    if not is_document and set(map(fold, wanted[:1])) & set(map(fold, values[0])):
        return _table(file.name, "line", lambda: first)
    found = [record for value in values for record in _records(file.name, value, wanted, key)]
    return _table(file.name, "record", lambda: enumerate(found, 1))


def _table(
    name: str, unit: str, records: Callable[[], Iterable[tuple[int, dict[str, Any]]]]
) -> Table:
    keys: dict[str, Any] = {}
    for _, record in records():
        keys.update(record)
        check_width(name, len(keys))
    columns = list(keys)
    if not columns:
        raise ShortlistError(f"{name} is empty: it has no records.")

    def rows() -> Iterator[Row]:
        return filled_rows(name, unit, ((n, list(map(r.get, columns))) for n, r in records()))

    return Table(name, unique_names(list(map(encodable, columns))), sum(1 for _ in rows()), rows)


def _content(file: TextFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        if line and not line.startswith((FENCE, "//")):
            yield number, line


def _next_line_follows(file: TextFile, number: int) -> bool:
    return any(later > number for later, _ in _content(file))


def _lines(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in _content(file):
        try:
            record = json.loads(line.removesuffix(","), strict=False)
        except (ValueError, RecursionError) as error:
            raise _not_json(file, number, error) from error
        if not isinstance(record, dict):
            raise ShortlistError(
                f"{file.name}, line {number}: {line[:60]!r} is not a JSON object. "
                'JSON Lines has one whole object on each line, such as {"text": "..."}.'
            )
        yield number, record


def _values(file: TextFile) -> list[Any]:
    """The document, or several one after another, as `jq` prints them."""
    text, values, end = "".join(file.lines()), [], 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise _not_json(file, getattr(error, "lineno", 1), error) from error
        values.append(value)
    return values


def _not_json(file: TextFile, line: int, error: Exception) -> ShortlistError:
    reason = getattr(error, "msg", "too large or deep")
    return ShortlistError(
        f"{file.name}, line {line}: this is not valid JSON ({reason}). Mend it, or export the "
        "file again."
    )


def _records(name: str, document: Any, wanted: Sequence[str], key: str | None) -> Records:
    """The document's list of records that has most of the wanted columns."""
    if isinstance(document, list) and all(isinstance(item, str) for item in document):
        return [{wanted[0] if wanted else "text": item} for item in document]
    names = set(map(fold, wanted))
    found = {path: rows for path, rows in _lists(document, "", _DEPTH) if key in (None, path)}
    fits = {
        path: len(names.intersection(map(fold, set().union(*rows)))) for path, rows in found.items()
    }
    best = max(fits.values(), default=0)
    if isinstance(document, dict) and key is None:
        if not best and (rows := _keyed(document, names)):
            return rows
        if not found or len(names.intersection(map(fold, document))) > best:
            return [document]
    paths = [path for path in found if fits[path] == best]
    if len(paths) > 1:
        raise ShortlistError(
            f"{name} has records under several keys: {listed(paths)}. Name the one to read, as "
            f'in "{name}#{paths[0]}".'
        )
    if not paths:
        raise ShortlistError(
            f"{name} is JSON with no list of records{f' under {key!r}' if key else ''}. Give a "
            'list of objects, such as [{"text": "..."}], or one object on each line.'
        )
    return found[paths[0]]


def _lists(value: Any, path: str, depth: int) -> Iterator[tuple[str, Records]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        yield path, value
    elif isinstance(value, dict) and depth:
        for key, item in value.items():
            yield from _lists(item, f"{path}.{key}" if path else key, depth - 1)


def _keyed(document: dict[str, Any], names: set[str]) -> Records:
    """Records stored by column, as pandas does, or each under its id."""
    values = list(document.values())
    if not (all(isinstance(v, list) for v in values) or all(isinstance(v, dict) for v in values)):
        return []
    if not names.intersection(map(fold, document)):
        return (
            values if any(isinstance(v, dict) and names & set(map(fold, v)) for v in values) else []
        )
    rows: dict[Any, dict[str, Any]] = {}
    for column, cells in document.items():
        for row, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(row, {})[column] = cell
    return list(rows.values())
