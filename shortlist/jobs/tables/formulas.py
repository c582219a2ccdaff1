"""Keep a spreadsheet from running the cells of a CSV file, in a way that can be undone."""

import re
from collections.abc import Collection, Iterable

# Leading apostrophes are looked past, so `'=1` is guarded too and the mapping stays one to one.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠].)", re.DOTALL)
_NUMBER = re.compile(r"'* *[+-][.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?%? *")


def guard(cell: str) -> str:
    if cell[:1].isalnum():  # most cells, and far quicker than the pattern
        return cell
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unguard(row: Iterable[str]) -> list[str]:
    return [cell[1:] if cell.startswith("'") and guard(cell) != cell else cell for cell in row]


def is_our_output(names: Collection[str]) -> bool:
    return any(name.endswith("_pred") and f"{name[:-4]}set" in names for name in names)
