"""The review sheet: the queue's next rows, for someone who works in a spreadsheet."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import pandas as pd

from shortlist.data.corrections import NEW
from shortlist.jobs.corrections import CANDIDATES, DRAW
from shortlist.jobs.tables.table import Layout
from shortlist.jobs.tables.xlsx import write_text
from shortlist.model.task import Task
from shortlist.pipeline.result import CHECKED
from shortlist.teaching.suggestions import Candidate, Suggestion

SHEET = "review sheet"
_MOST_SHOWN = 4


def sheet_columns(tasks: Sequence[Task], rows: Sequence[dict[str, Suggestion]]) -> pd.DataFrame:
    """What the sheet adds to the input's columns. A row without suggestions is a random one."""
    columns, numbers = {}, count(1)
    for task in tasks:
        shown = [row[task.name].candidates[:_MOST_SHOWN] if row else [] for row in rows]
        columns[f"{task.name}_{CANDIDATES}"] = ["\n".join(map(_readable, own)) for own in shown]
        columns[f"{task.name}_{CHECKED}"] = [""] * len(rows)
    return pd.DataFrame(columns | {DRAW: ["" if row else str(next(numbers)) for row in rows]})


def _readable(candidate: Candidate) -> str:
    about = candidate.note if candidate.probability is None else f"{candidate.probability:.0%}"
    return f"{candidate.label} ({about})" if about else str(candidate.label)


def sheet_layout(
    tasks: Sequence[Task], text_columns: Sequence[str], columns: list[str], rows: int
) -> Layout:
    """For an xlsx workbook and its first sheet: widths, and a drop-down for each task."""

    def lay_out(book: Any, sheet: Any) -> None:
        def column(name: str, width: int, **style: Any) -> int:
            place = columns.index(name)
            sheet.set_column(place, place, width, book.add_format({"valign": "top", **style}))
            return place

        sheet.name = "review"
        sheet.set_row(0, None, book.add_format({"bold": True, "bg_color": "#E2E5EC"}))
        for name in columns:
            column(name, 60 if name in text_columns else 18, text_wrap=name in text_columns)
        for number, task in enumerate(tasks, 1):
            column(f"{task.name}_{CANDIDATES}", 44, text_wrap=True)
            # As text, so that the spreadsheet leaves a code such as 007 or 1-2 as it is typed.
            place = column(f"{task.name}_{CHECKED}", 36, bg_color="#FFF8DC", num_format="@")
            classes = _class_sheet(book, "classes" if number == 1 else f"classes {number}", task)
            several = "Join several with |, or write [] for none. " * task.multi_label
            drop_down = {
                "validate": "list",
                "source": f"='{classes}'!$A$2:$A${len(task.classes) + 1}",
                "input_message": f"Pick or type the true label. {several}For a class that is "
                f"missing, write {NEW} NAME. Do not skip the rows that have no candidates.",
                "show_error": not task.multi_label,
                "error_type": "warning",
                "error_message": f"This is no known class. Keep it only if it starts with {NEW}",
            }
            sheet.data_validation(1, place, rows, place, drop_down)

    return lay_out


def _class_sheet(book: Any, name: str, task: Task) -> str:
    sheet = book.add_worksheet(name)
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, 0, 44)
    sheet.set_column(1, 1, 120)
    described = zip(map(str, task.classes.values), task.descriptions, strict=True)
    for row, cells in enumerate([("class", "what it means"), *described]):
        for place, text in enumerate(cells):
            write_text(sheet, row, place, text, name)
    return name
