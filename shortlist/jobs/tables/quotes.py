"""Notice a pair of stray quotes, which makes one cell of all the rows between them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

Record = tuple[int, list[str], list[str]]  # The number of its first line, its cells, its lines.

_KINDS = [re.compile(pattern) for pattern in (r"^\s", r"\d", r"[^\W\d]")]
_SURE_LINES = 10  # So many lines shaped like rows are no chance.
_LONE_COLUMN_LINES = 5


def stray_quote(records: Iterable[Record], delimiter: str, width: int) -> tuple[int, int] | None:
    """The first and last line of a quoted cell whose lines are shaped like the other rows.

    A line or two may be so by chance, which is believed if texts often span lines in this file.
    """
    kinds: dict[int, set[tuple[bool, ...]]] = defaultdict(set)
    waiting, suspects, n_plain, n_innocent = [], [], 0, 0

    def judge(line: int, row: list[str], lines: list[str]) -> None:
        nonlocal n_innocent
        own = next(i for i, cell in enumerate(row) if {"\n", "\r", delimiter} & set(cell))
        filled = [text.rstrip("\r\n") for text in lines if text.strip()]
        shaped = sum(_is_row(text.split(delimiter), width, own, kinds) for text in filled)
        if width == 1:  # Every line is shaped like a row, so only a long, unbroken run is odd.
            is_suspect = shaped >= max(_LONE_COLUMN_LINES, 0.8 * len(lines)) and '"' not in row[0]
        else:
            is_suspect = shaped > len(filled) / 2 and (shaped > 1 or len(lines) == 1)
        if is_suspect:
            suspects.append((line, line + len(lines) - 1, shaped))
        else:
            n_innocent += len(lines) > 1

    for line, row, lines in records:
        if len(lines) > 1 or (len(row) < width and delimiter in "".join(row)):
            waiting.append((line, row, lines))
        elif (n_plain := n_plain + 1) <= 200:
            for column, cell in enumerate(row):
                kinds[column].add(_kind(cell))
        while waiting and (n_plain > 200 or len(waiting) > 200):
            judge(*waiting.pop(0))
    for record in waiting:
        judge(*record)
    if width == 1:
        suspects = suspects if n_innocent < len(suspects) <= n_plain / 2 else []
    elif n_innocent >= len(suspects):
        suspects = [suspect for suspect in suspects if suspect[2] >= _SURE_LINES]
    return suspects[0][:2] if suspects else None


def _kind(cell: str) -> tuple[bool, ...]:
    return tuple(bool(kind.search(cell)) for kind in _KINDS)


def _is_row(
    cells: Sequence[str], width: int, own: int, kinds: dict[int, set[tuple[bool, ...]]]
) -> bool:
    """Whether the cells but those with the quotes are of the kinds that their columns hold."""

    def fits(column: int, cell: str) -> bool:
        if cell.endswith('"') or not kinds[column]:
            return not cell.startswith(" ")  # As after a comma in a sentence.
        return _kind(cell) in kinds[column]

    return len(cells) == width and all(i == own or fits(i, cell) for i, cell in enumerate(cells))
