"""Find the row of column names, which may stand below a title and above further headings."""

import re
import unicodedata
from collections.abc import Sequence
from statistics import median_low, multimode
from typing import Any

HEAD_ROWS = 60  # How many rows that are not empty are searched for the header.
NUMBER_OR_DATE = re.compile(r"[\d\s.,:/+-]+")
_VALUE = re.compile(r"[\d\s.,:/+-]*\d[\d\s.,:/+-]*([ap]m)?|\S*\d\S*")  # Or an id.
# What Qualtrics and SurveyMonkey write in the last row of their headings.
_SURVEY_MARK = re.compile(r'\{"importid":.*|open-ended response')
_NO_VALUE = ("na", "nan", "null", "none", "unknown")

_Cells = dict[int, str]  # Those that are filled, folded, by column.
Numbered = tuple[int, Sequence[Any]]  # A row, after its line or its number in the sheet.


def fold(name: object) -> str:
    """What stays of a column name when case, spacing and a formula guard are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).lstrip("'").split()).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


class Header:
    """The header among the first rows that are not empty: by the wanted names, else by shape.

    The data begins at `rows[start]`. If no header is `present`, columns are numbered from 1.
    """

    def __init__(self, head: Sequence[Numbered], wanted: Sequence[str], present: bool) -> None:
        self.rows, self.present = [row for _, row in head], present
        self._lines = [line for line, _ in head]
        self._filled = [
            {i: fold(cell) for i, cell in enumerate(row) if not is_blank(cell)} for row in self.rows
        ]
        self._extents = [max(cells) + 1 for cells in self._filled]
        self.names: Sequence[Any]
        self.first_row_is_odd = False
        if present and head:
            self.index, self.n_wanted = self._find(set(map(fold, wanted)))
            self.names = self.rows[self.index]
            self.start = self.index + 1 + self._further_headings()
        else:
            width = max(multimode(map(len, self.rows)), default=0)
            self.names = [str(number + 1) for number in range(width)]
            self.index = self.start = 0
            self.n_wanted = len(set(wanted).intersection(self.names[1:]))
        widths = [len(row) for row in self.rows[self.index :]]
        self.regularity = widths.count(len(self.names)) / max(len(widths), 1)

    @property
    def is_grid(self) -> bool:
        """Whether the cells are columns, rather than the clauses of sentences."""
        if len(self.names) < 2:
            return False
        second = next(row[1] for row in self.rows[self.index :] if len(row) > 1)
        is_prose = not self.n_wanted and second.startswith(" ")
        return (self.present and self.index == 0) or (self.regularity >= 0.8 and not is_prose)

    def _find(self, names: set[str]) -> tuple[int, int]:
        indexes = range(len(self.rows))
        found = [self._n_wanted(i, names) for i in indexes]
        best = max(indexes, key=lambda i: (found[i], not self._is_title(i) and i < indexes[-1]))
        if found[best]:
            return best, found[best]
        first = next(i for i in indexes if not self._is_title(i))
        return 0 if self._holds_values(first) else first, 0

    def _holds_values(self, index: int) -> bool:
        return any(map(NUMBER_OR_DATE.fullmatch, self._filled[index].values()))

    def _is_title(self, index: int) -> bool:
        """One cell, or a `key, value` pair, above wider rows."""
        below, is_short = self._extents[index + 1 :], list(self._filled[index]) in ([0], [0, 1])
        return is_short and bool(below) and self._extents[index] < median_low(below)

    def _n_wanted(self, index: int, names: set[str]) -> int:
        """How many names the row holds; 0 if it may be data in which a cell reads `text`."""
        row, cells = self.rows[index], self._filled[index]
        found = names.intersection(cells.values())
        if not found or index == 0:
            return len(found)
        if max(self._extents[:index]) >= self._extents[index]:
            others = (other for other in self._filled if other != cells)
            if self._holds_values(index) or any(found <= set(other.values()) for other in others):
                return 0
        gaps = [i for i in range(1, len(self.rows)) if self._lines[i] > self._lines[i - 1] + 1]
        set_apart = index in gaps and (index <= 3 or len(cells) > 1) and index + 1 not in gaps
        table_above = any(
            len(above) == len(row) and len(filled) >= len(cells)
            for above, filled in zip(self.rows[:index], self._filled, strict=False)
        )
        split_alike = [(len(below) > 1) == (len(row) > 1) for below in self.rows[index + 1 :]]
        starts_table = not table_above and 2 * sum(split_alike) >= max(len(split_alike), 1)
        return len(found) if len(found) > 1 or set_apart or starts_table else 0

    def _further_headings(self) -> int:
        """How many rows below the names are a survey tool's questions and codes."""
        names, below = self._filled[self.index], self._filled[self.index + 1 :]
        if len(names) < 2 or not below:
            return 0
        for count, cells in reversed(list(enumerate(below[:2], 1))):
            marks = [bool(_SURVEY_MARK.fullmatch(cell)) for cell in cells.values()]
            if all(marks) or (any(marks) and count == 1 and 0 not in cells):
                return count
        first, rest = below[0], [cells for cells in below if cells not in (names, below[0])]
        if len(rest) < 3 or any(first.items() & cells.items() for cells in rest):
            return 0
        signs = _signs_of_a_heading(names, first, rest)
        self.first_row_is_odd = signs == 1
        return int(signs > 1)


def _signs_of_a_heading(names: _Cells, first: _Cells, rest: list[_Cells]) -> int:
    """A row that shares no value with the rest may ask, restate a name, or have words for ids."""

    def letters(cells: _Cells, column: int) -> str:
        return re.sub(r"\W|_", "", cells.get(column, ""))

    columns = {i: [cells.get(i, "")[:40] for cells in rest] for i in names}
    valued = [i for i in names if all(map(_VALUE.fullmatch, columns[i]))]
    classes = [i for i in names if i in first and 2 * len(set(columns[i])) <= len(rest)]
    words = [letters(first, i) for i in valued]
    if not all(len(word) > 1 and word.isalpha() and word not in _NO_VALUE for word in words):
        return 0
    asks = bool(valued or classes) and any(cell.endswith("?") for cell in first.values())
    restates = any(
        letters(names, i) in letters(first, i) for i in valued + classes if len(names[i]) > 1
    )
    return bool(words) + asks + restates
