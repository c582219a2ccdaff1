"""Find the row of column names, which may stand below a title."""

import re
import unicodedata
from collections.abc import Sequence
from statistics import median_low
from typing import Any

HEAD_ROWS = 60  # How many rows that are not empty are searched for the header.
_NUMBER_OR_DATE = re.compile(r"[\d\s.,:/+-]+")


def fold(name: object) -> str:
    """What stays of a column name when case, spacing and a formula guard are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).lstrip("'").split()).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


class Header:
    """The header among the first `rows` that are not empty: by the wanted names, else by shape."""

    def __init__(self, rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> None:
        self.rows = rows
        self.index, self.n_wanted = _find(rows, set(map(fold, wanted))) if rows else (0, 0)
        self.names = rows[self.index] if rows else []
        widths = [len(row) for row in rows[self.index :]]
        self.regularity = widths.count(len(self.names)) / max(len(widths), 1)

    @property
    def is_grid(self) -> bool:
        """Whether the cells are columns, rather than the clauses of sentences."""
        if len(self.names) < 2:
            return False
        is_prose = not self.n_wanted and self.names[1].startswith(" ")
        return self.index == 0 or (self.regularity >= 0.8 and not is_prose)


def _find(rows: Sequence[Sequence[Any]], names: set[str]) -> tuple[int, int]:
    filled = [{i: fold(cell) for i, cell in enumerate(row) if not is_blank(cell)} for row in rows]
    extents = [max(cells) + 1 for cells in filled]

    def holds_values(index: int) -> bool:
        return any(map(_NUMBER_OR_DATE.fullmatch, filled[index].values()))

    def is_title(index: int) -> bool:
        """One cell, or a `key, value` pair, above wider rows."""
        cells, below = filled[index], extents[index + 1 :]
        return list(cells) in ([0], [0, 1]) and bool(below) and extents[index] < median_low(below)

    def n_wanted(index: int) -> int:
        found = names.intersection(filled[index].values())
        if found and any(len(above) >= len(filled[index]) for above in filled[:index]):
            # It may be a row of data in which a cell happens to read `text`.
            others = (cells for cells in filled if cells != filled[index])
            if holds_values(index) or any(found <= set(cells.values()) for cells in others):
                return 0
        return len(found)

    indexes = range(len(rows))
    best = max(indexes, key=lambda i: (n_wanted(i), not is_title(i) and i < len(rows) - 1))
    if n_wanted(best):
        return best, n_wanted(best)
    first = next(i for i in indexes if not is_title(i))
    return 0 if holds_values(first) else first, 0
