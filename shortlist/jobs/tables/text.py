"""Text files as lines, and JSON Lines."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from shortlist.errors import ShortlistError, option_name
from shortlist.jobs.tables.table import Table, check_width, filled_rows

FENCE = "```"  # Around a table copied from a chat or a README.
_NOT_ASCII = re.compile(rb"[\0\x80-\xff]")


class TextFile:
    def __init__(self, path: Path, name: str, encoding: str | None = None) -> None:
        self.path, self.name = path, name
        if encoding is None:
            with open(path, "rb") as file:  # Stretches of ASCII say nothing of the encoding.
                blocks = filter(_NOT_ASCII.search, iter(lambda: file.read(4096), b""))
                sample = b"".join(islice(blocks, 50))
            era = chardet.EncodingEra.MODERN_WEB
            encoding = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]
        try:
            self.encoding = codecs.lookup(encoding or "utf-8").name
        except LookupError:
            raise ShortlistError(f"Unknown encoding {encoding!r}. Try utf-8 or cp1252.") from None

    def lines(self) -> Iterator[str]:
        """Each line with its line end, which may be that of Unix, Windows or an old Mac."""
        try:
            with open(self.path, encoding=self.encoding, newline="") as file:
                yield file.readline().removeprefix("\ufeff")
                yield from file
        except (UnicodeError, LookupError) as error:
            raise ShortlistError(
                f"{self.name} is not all text in {self.encoding}. Save it as UTF-8, or name its "
                f"encoding with {option_name('encoding')}."
            ) from error


def read_jsonl(file: TextFile) -> Table:
    keys = list(dict.fromkeys(key for _, record in json_records(file) for key in record))
    check_width(file.name, len(keys))
    if not keys:
        raise ShortlistError(f"{file.name} is empty: it has no records.")

    def rows() -> Iterator[Any]:
        values = ((line, list(map(record.get, keys))) for line, record in json_records(file))
        return filled_rows(file.name, "line", values)

    return Table(file.name, keys, sum(1 for _ in rows()), rows)


def json_records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        if not line or line.startswith((FENCE, "//")):
            continue
        try:
            record = json.loads(line.removesuffix(","), strict=False)
            problem = "is not a JSON object"
        except (ValueError, RecursionError) as error:
            record = None
            problem = f"is not valid JSON ({getattr(error, 'msg', 'too large or deep')})"
        if not isinstance(record, dict):
            problem = "starts a JSON array" if line.startswith("[") else problem
            raise ShortlistError(
                f"{file.name}, line {number}: {line[:60]!r} {problem}. "
                'JSON Lines has one whole object on each line, such as {"text": "..."}.'
            )
        yield number, record
