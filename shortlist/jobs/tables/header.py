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
    spans_rows: bool  # Whether it reaches as far right as the rows below it.


def fold(name: object) -> str:
    """What stays of a column name when case, spacing and a formula guard are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).lstrip("'").split()).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> Header:
    """Choose among the first rows that are not empty: by the wanted names, else by shape."""
    names = {fold(name) for name in wanted}
    filled = [[i for i, cell in enumerate(row) if not is_blank(cell)] for row in rows]
    extents = [cells[-1] + 1 for cells in filled]
    candidates = [
        Header(
            index,
            len(names.intersection(fold(row[i]) for i in filled[index])),
            extents[index] >= median_low(extents[index + 1 :] or [0]),
        )
        for index, row in enumerate(rows)
    ]
    # The last row spans the rows below it only because there are none.
    best = max(candidates, key=lambda h: (h.n_wanted, h.spans_rows and h.index < len(rows) - 1))
    if best.n_wanted:
        return best
    for header, row, cells in zip(candidates, rows, filled, strict=True):
        is_title = len(cells) <= 2 and not header.spans_rows
        if not is_title:
            has_values = any(_NUMBER_OR_DATE.fullmatch(str(row[i])) for i in cells)
            return candidates[0] if has_values else header
    return candidates[0]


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
