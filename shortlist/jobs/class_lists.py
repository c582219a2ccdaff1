"""Read a class list from a table, or from a text file with one name or path a line."""

from pathlib import Path

from shortlist.data.class_list import COLUMNS, ClassList
from shortlist.errors import ShortlistError
from shortlist.jobs.tables import open_table
from shortlist.jobs.tables.header import fold
from shortlist.jobs.tables.text import TextFile


def read_class_list(source: str) -> ClassList:
    path = Path(source)
    if path.suffix.lower() in (".txt", "") and path.is_file():
        lines = [line for line in TextFile(path, source).lines() if line.strip()]
        header = lines[0].replace("\t", ",").replace(";", ",").split(",") if lines else []
        if "label" not in map(fold, header):
            return ClassList.of(lines)
    table = open_table(source, COLUMNS)
    try:
        table.column("label")
    except ShortlistError as error:
        raise ShortlistError(
            f"{error} A class list is a table with a column 'label', or a .txt file with one "
            "name a line."
        ) from None
    return ClassList.of(table.read().rename(columns=fold))
