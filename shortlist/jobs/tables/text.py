"""Text files as lines, and tables that have a text on each line."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import chardet

from shortlist.errors import ShortlistError, option_name
from shortlist.jobs.tables.table import Row, Table, filled_rows, listed, unique_names

FENCE = "```"  # Around a table copied from a chat or a README.
_FASTTEXT_LABEL = re.compile(r"(?<![^\s,])__label__([^\s,]+)[\s,]*")
_NOT_ASCII = re.compile(rb"[\0\x80-\xff]")


class TextFile:
    def __init__(self, path: Path, name: str, encoding: str | None = None) -> None:
        self.path, self.name, self._detected = path, name, encoding is None
        if encoding is None:
            with open(path, "rb") as file:  # Stretches of ASCII say nothing of the encoding.
                blocks = filter(_NOT_ASCII.search, iter(lambda: file.read(4096), b""))
                sample = b"".join(islice(blocks, 50))
            era = chardet.EncodingEra.MODERN_WEB
            encoding = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]
        try:
            self.encoding = codecs.lookup(encoding or "utf-8").name
        except (LookupError, ValueError):
            raise ShortlistError(f"Unknown encoding {encoding!r}. Try utf-8 or cp1252.") from None

    @property
    def note(self) -> str:
        name = re.sub(r"^cp(?=125)", "Windows-", self.encoding)
        name = name.upper() if name == self.encoding else f"{name} ({self.encoding})"
        doubt = f" If its letters look wrong, give {option_name('encoding')}." * self._detected
        return f"{self.name} was read as {name}.{doubt}"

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


def read_lines(file: TextFile, wanted: Sequence[str]) -> Table:
    def rows() -> Iterator[Row]:
        texts = ([line.rstrip("\r\n")] for line in file.lines())
        return filled_rows(file.name, "line", enumerate(texts, 1))

    if not (n_rows := sum(1 for _ in rows())):
        raise ShortlistError(f"{file.name} is empty: it has no header and no rows.")
    return Table(file.name, [wanted[0] if wanted else "text"], n_rows, rows)


def looks_like_fasttext(file: TextFile) -> bool:
    """Whether the first line has a label already, and so is no header."""
    return bool(_FASTTEXT_LABEL.search(next(filter(str.strip, file.lines()), "")))


def read_fasttext(file: TextFile, wanted: Sequence[str]) -> Table:
    """Lines such as `__label__price Too dear`. Several labels on a line make a list."""
    lines = read_lines(file, wanted)

    def rows() -> Iterator[Row]:
        for (line,) in lines.rows():
            labels = _FASTTEXT_LABEL.findall(line)
            text = _FASTTEXT_LABEL.sub("", line).strip()
            yield text, labels if len(labels) > 1 else "".join(labels)

    columns = unique_names([*lines.columns, "label"])
    note = f"{file.name} was read as fastText lines, with the columns {listed(columns)}."
    return Table(file.name, columns, lines.n_rows, rows, notes=[note])
