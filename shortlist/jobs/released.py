"""Whether an output of version 0.1.0 is unchanged. It has no hash, so other signs must do."""

import json
import math
import zipfile
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any

from shortlist.data.cells import as_text, plain
from shortlist.jobs.tables import Table, open_table

_CLOCK_SLACK = 0.05  # Seconds between the files of a folder that is copied.
_FIELDS = ("pred", "confidence", "set", "source", "failure", "review", "reason", "checked")


def is_report(path: Path) -> bool:
    with open(path, "rb") as file:
        if file.read(15) != b"<!doctype html>":
            return False
        ending = b"Made by Shortlist 0.1.0. This page quotes texts and labels from the data.</p>"
        return file.read().partition(ending)[2].split() == [b"</body>", b"</html>"]


def is_comparison_table(path: Path) -> bool:
    report = path.with_name("report.html")
    return is_report(report) and _predates(path, report)


def is_labelled_table(path: Path, manifest: Path, record: dict[str, Any]) -> bool:
    if not _predates(path, manifest):
        return False
    if path.suffix.lower() == ".xlsx":
        with zipfile.ZipFile(path) as book:  # Another program leaves its own mark when it saves.
            if b'rupBuild="4505"' not in book.read("xl/workbook.xml"):
                return False
    tasks = record["summary"]["tasks"]
    added = [f"{task}_{field}" for task in tasks for field in _FIELDS]
    table = open_table(path, added)
    return (
        not any("skipped" in note for note in table.notes)
        and table.columns[-1] == added[-1]
        and all(_agrees(table, task, record["summary"]) for task in tasks)
        and _holds_its_input(table, record["input"], manifest)
    )


def _predates(path: Path, written_last: Path) -> bool:
    stat = written_last.stat()
    return path.stat().st_mtime <= max(stat.st_mtime, stat.st_ctime) + _CLOCK_SLACK


def _agrees(table: Table, task: str, summary: dict[str, Any]) -> bool:
    """Whether a task's columns agree with each other and with the job's counts."""
    places = [table.columns.index(f"{task}_{field}") for field in _FIELDS]
    counts, own = Counter[str](), summary["tasks"][task]
    for row in table.rows():
        pred, _, members, source, _, review, reason, checked = (as_text(row[i]) for i in places)
        counts.update(rows=1, reviews=review == "true", llm=source == "llm")
        if checked.strip() or review != as_text(bool(reason)):
            return False
        # Alone, the scorer picks the likeliest label, which is the first of the set.
        likeliest = list(map(as_text, json.loads(members)[:1]))
        is_plain = source == "scorer" and len(summary["tasks"]) == 1 and not pred.startswith("[")
        if is_plain and likeliest not in ([], [pred]):
            return False
    return (
        counts["rows"] == summary["rows"]
        and counts["llm"] == own["from_llm"]
        and math.isclose(counts["reviews"], (own["review_share"] or 0) * summary["rows"])
    )


def _holds_its_input(table: Table, origin: dict[str, Any], manifest: Path) -> bool:
    """Whether the copied cells are those of the input, if that is still there as it was."""
    source, columns = Path(origin["path"]), origin["text_columns"]
    if not source.is_file() or source.stat().st_mtime > manifest.stat().st_mtime:
        return True
    original = open_table(source, columns)
    pairs = [(table.columns.index(name), place) for place, name in enumerate(original.columns)]
    return all(
        as_text(plain(copy[i])) == as_text(plain(row[j]))
        for copy, row in zip_longest(table.rows(), original.rows())
        for i, j in pairs
    )
