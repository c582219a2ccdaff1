"""Text files as lines."""

import math
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from shortlist.errors import ShortlistError

# Given every code page to choose from, short Western files are taken for Baltic or Chinese.
# Valid Unicode is right however odd it looks, but nearly all bytes are valid Windows-1252, so
# that must also look like text. In order of preference, with the most chaos that each may show:
_ENCODINGS = {"utf_8": math.inf, "utf_16": math.inf, "cp1252": 0.7}
_BLOCK_BYTES = 1 << 16


class TextFile:
    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        matches = from_bytes(
            _telling_block(path),
            cp_isolation=list(_ENCODINGS),
            threshold=math.inf,
            preemptive_behaviour=False,
        )
        fitting = [
            encoding
            for encoding, most_chaos in _ENCODINGS.items()
            for match in matches
            if encoding in match.could_be_from_charset and match.chaos <= most_chaos
        ]
        if not fitting:
            raise self._undecodable()
        self.encoding = "utf_8_sig" if fitting[0] == "utf_8" else fitting[0]
        with open(path, "rb") as file:
            self.unmarked_utf8 = fitting[0] == "utf_8" and file.read(3) != BOM_UTF8
        if "\0" in next(self.lines(), "")[:2]:
            raise self._undecodable()

    def lines(self) -> Iterator[str]:
        """Each line with its line end, which may be that of Unix, Windows or an old Mac."""
        try:
            with open(self.path, encoding=self.encoding, newline="") as file:
                yield from file
        except UnicodeError as error:
            raise self._undecodable() from error

    def _undecodable(self) -> ShortlistError:
        return ShortlistError(
            f"{self.name} is not text in a single known encoding (UTF-8, Windows-1252, or UTF-16 "
            "with a byte-order mark). Save it as UTF-8."
        )


def _telling_block(path: Path) -> bytes:
    """The first block that is not all ASCII, however late it comes; else the last block."""
    block = b""
    with open(path, "rb") as file:
        while block.isascii() and (following := file.read(_BLOCK_BYTES)):
            block = following
        sample = bytearray(block)
        while not sample[-2:].isascii() and (rest := file.read(2)):  # End on a whole character.
            sample += rest
    return bytes(sample)
