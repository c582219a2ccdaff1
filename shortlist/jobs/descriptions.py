"""Read the descriptions of classes from a table or a JSON object."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shortlist.data.texts import as_text
from shortlist.errors import ShortlistError
from shortlist.jobs.tables import open_table
from shortlist.jobs.tables.header import fold
from shortlist.jobs.tables.text import TextFile


def read_descriptions(source: str, tasks: Sequence[str]) -> dict[Any, Any]:
    """For each task, a description by label."""
    spelling = {fold(task): task for task in tasks}
    described: dict[str, dict[Any, Any]] = {task: {} for task in tasks}
    entries = _from_json(source) or _from_table(source)
    # Those for one task come last, and so win over those for all.
    for task, label, description in sorted(entries, key=lambda entry: bool(entry[0])):
        for name in tasks:
            if as_text(description) and (not task or spelling.get(fold(task)) == name):
                described[name][label] = description
    if not any(described.values()):
        raise ShortlistError(f"{source} describes no label of {', '.join(map(repr, tasks))}.")
    return described


def _from_json(source: str) -> list[tuple[str, Any, Any]]:
    path, content = Path(source), None
    if path.suffix.lower() == ".json" and path.is_file():
        text = "".join(TextFile(path, source).lines())
        with suppress(ValueError):  # It may be JSON Lines.
            content = json.loads(text)
    if not isinstance(content, dict):
        return []
    entries = []
    for key, value in content.items():
        if isinstance(value, dict):
            entries += [(key, label, description) for label, description in value.items()]
        else:
            entries.append(("", key, value))
    return entries


def _from_table(source: str) -> list[tuple[str, Any, Any]]:
    table = open_table(source, ["description", "label"])
    description = table.column("description")
    task = next((name for name in table.columns if fold(name) == "task"), None)
    others = [name for name in table.columns if name not in (description, task)]
    label = others[0] if len(others) == 1 else table.column("label")
    rows = table.read().to_dict("records")
    return [(as_text(row.get(task)), row[label], row[description]) for row in rows]
