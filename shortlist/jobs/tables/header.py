"""Find the row of column names, which may stand below a title, and make the names unique."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

HEAD_ROWS = 60  # How many rows that are not empty are searched for the header.
_NUMBER_OR_DATE = re.compile(r"[\d\s.,:/+-]+")


@dataclass(frozen=True)
class Header:
    index: int  # Among the rows that are not empty.
    n_wanted: int  # How many of the wanted names it holds.


def fold(name: object) -> str:
    """What stays of a column name when case, spacing and a formula guard are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).lstrip("'").split()).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> Header:
    """Choose among the first rows that are not empty: by the wanted names, else by shape."""
    names = {fold(name) for name in wanted}
    filled = [{i: fold(cell) for i, cell in enumerate(row) if not is_blank(cell)} for row in rows]
    extents = [max(cells) + 1 for cells in filled]

    def holds_values(index: int) -> bool:
        return any(map(_NUMBER_OR_DATE.fullmatch, filled[index].values()))

    def is_title(index: int) -> bool:
        """One cell, or a `key, value` pair, above wider rows."""
        cells, below = filled[index], extents[index + 1 :]
        is_short = list(cells) in ([0], [0, 1])
        return is_short and bool(below) and extents[index] < median_low(below)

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
        return Header(best, n_wanted(best))
    first = next(i for i in indexes if not is_title(i))
    return Header(0 if holds_values(first) else first, 0)


def unique_names(cells: Sequence[Any]) -> list[str]:
    """Name blank and repeated columns as pandas does: `Unnamed: 3`, `title.1`."""
    names = [f"Unnamed: {i}" if is_blank(cell) else str(cell) for i, cell in enumerate(cells)]
    taken, repeats = set(names), dict[str, int]()
    for i, name in enumerate(names):
        if name in repeats:
            while names[i] in taken:
                repeats[name] += 1
                names[i] = f"{name}.{repeats[name]}"
            taken.add(names[i])
        else:
            repeats[name] = 0
    return names
