"""Notice a pair of stray quotes, which makes one cell of all the rows between them."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable

from shortlist.errors import ShortlistError

Record = tuple[int, list[str], list[str]]  # The number of its first line, its cells, its lines.

_KINDS = [re.compile(pattern) for pattern in (r"^\s", r"\d", r"[^\W\d]")]
_SAMPLE_ROWS = 200
_SURE_LINES = 10  # So many lines shaped like rows are no chance.
_LONE_COLUMN_LINES = 5


def check_quotes(name: str, records: Iterable[Record], delimiter: str, width: int) -> list[str]:
    """Refuse a quoted cell whose lines are shaped like the other rows; in doubt, give a note.

    A line or two may be so by chance, which is believed if texts often span lines in this file.
    """
    shape, waiting = _Shape(delimiter, width), deque[Record]()
    suspects: list[tuple[int, int, int]] = []
    innocents: list[int] = []

    def judge(line: int, row: list[str], lines: list[str]) -> None:
        if shaped := shape.swallowed(row, lines):
            suspects.append((line, line + len(lines) - 1, shaped))
        elif len(lines) > 1:
            innocents.append(line)

    for line, row, lines in records:
        if len(lines) > 1 or (len(row) < width and delimiter in "".join(row)):
            waiting.append((line, row, lines))
        else:
            shape.learn(row)
        while waiting and max(shape.n_rows, len(waiting)) > _SAMPLE_ROWS:
            judge(*waiting.popleft())
    for record in waiting:
        judge(*record)
    are_odd = len(innocents) < len(suspects) and (width > 1 or 2 * len(suspects) <= shape.n_rows)
    for first, last, shaped in suspects:
        if are_odd or (shaped >= _SURE_LINES and (width > 1 or len(suspects + innocents) == 1)):
            raise ShortlistError(
                f'{name}, line {first}: a quote (") opens a cell that runs to line {last} and '
                "takes in what look like other cells. If the quote is part of a text, double it "
                '("") and put that text in quotes. If the cell is meant, save the table as .xlsx '
                "or .jsonl."
            )
    doubtful = [first for first, _, _ in suspects] + (innocents if width == 1 else [])
    if doubtful and len(suspects) + len(innocents) <= shape.n_rows:
        return [
            f"{name}, line {min(doubtful)}: the lines between two quotes were read as one text."
        ]
    return []


class _Shape:
    """What the rows that take one line are like."""

    def __init__(self, delimiter: str, width: int) -> None:
        self.delimiter, self.width, self.fewest, self.n_rows = delimiter, width, width, 0
        self.kinds: dict[int, set[tuple[bool, ...]]] = defaultdict(set)

    def learn(self, row: list[str]) -> None:
        self.n_rows += 1
        if self.n_rows <= _SAMPLE_ROWS:
            self.fewest = min(self.fewest, max(len(row), 2))
            for column, cell in enumerate(row):
                self.kinds[column].add(_kind(cell))

    def swallowed(self, row: list[str], lines: list[str]) -> int:
        """How many of a record's lines are shaped like rows; 0 if that is not most of them."""
        filled = [line.rstrip("\r\n") for line in lines if line.strip()]
        if self.width == 1:  # Every line is shaped like a row, so only a long, unbroken run is odd.
            is_run = len(filled) >= max(_LONE_COLUMN_LINES, 0.8 * len(lines))
            return len(filled) if is_run else 0
        signs = ("\n", "\r", self.delimiter)
        own = next((i for i, cell in enumerate(row) if any(sign in cell for sign in signs)), 0)
        shaped = sum(self._is_row(line.split(self.delimiter), own) for line in filled)
        return shaped if shaped > len(filled) / 2 and (shaped > 1 or len(lines) == 1) else 0

    def _is_row(self, cells: list[str], own: int) -> bool:
        """Whether the cells beside the text in column `own` are of their columns' kinds."""

        def fits(column: int, cell: str) -> bool:
            kinds = self.kinds[column]
            if column == own or cell.endswith('"') or not kinds:
                # A space after a comma shows a sentence.
                return not cell.startswith(" ") or any(kind[0] for kind in kinds)
            return _kind(cell) in kinds

        extra = max(len(cells) - self.width, 0)  # Delimiters within the text.
        cells = cells[: own + 1] + cells[own + 1 + extra :]
        return len(cells) >= self.fewest and all(map(fits, range(self.width), cells))


def _kind(cell: str) -> tuple[bool, ...]:
    return tuple(bool(kind.search(cell)) for kind in _KINDS)
