"""Which coverage a task can have."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortlist.conformal.quantile import level_of, rows_needed
from shortlist.errors import ShortlistError
from shortlist.model.task import Task
from shortlist.options import share as require_share

AUTO_LEVELS = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
AUTO_MEAN_SET_SIZE = 10
Request = float | str | None  # a level, "auto", or None for no sets


def for_each_task(option: str, value: Any, names: Sequence[str], default: Any) -> list[Any]:
    """One value for all tasks, or a mapping from task names."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    given = {str(name): setting for name, setting in value.items()}
    for name in given:
        if name not in names:
            raise ShortlistError(f"{option} names {name!r}. The label columns are {list(names)}.")
    return [given.get(name, default) for name in names]


def coverage_requests(coverage: Any, names: Sequence[str]) -> list[Request]:
    requests: list[Request] = []
    for value in for_each_task("coverage", coverage, names, "auto"):
        if value is None or value in ("none", "auto"):
            requests.append("auto" if value == "auto" else None)
        else:
            requests.append(require_share("coverage", value, '0.9 (or "auto" or "none")'))
    return requests


def reach(y: np.ndarray) -> float:
    """The share of new rows expected to have only labels that training saw (Good-Turing)."""
    if y.ndim == 2:
        return float(1 - y[:, y.sum(axis=0) == 1].any(axis=1).mean())
    counts = np.bincount(y[y >= 0])
    return float(1 - (counts == 1).sum() / max(1, counts.sum()))


def obstacle(level: float, y: np.ndarray, rows: int, method: str, delta: float | None) -> str:
    """Why `rows` calibration rows cannot give this level, or "" if they can."""
    by_rows, by_labels = level_of(rows, rows, delta), 1.0 if method == "label" else reach(y)
    highest = math.floor(1000 * min(level_of(rows, rows), by_rows, by_labels) + 1e-9) / 1000
    advice = f"The highest possible is {highest:g}; 'auto' picks a level that works."
    if rows < rows_needed(level, delta):
        return (
            f"it needs at least {rows_needed(level, delta)} calibration rows, and there are "
            f"{rows}. {advice}"
        )
    if level > by_labels:
        return (
            f"{1 - by_labels:.1%} of the training rows are their class's only example, so about "
            f"that share of new rows will have a label never seen, which no set can hold. {advice}"
        )
    return ""


def require_possible(
    name: str, level: float, y: np.ndarray, rows: int, method: str, delta: float | None
) -> None:
    if cause := obstacle(level, y, rows, method, delta):
        raise ShortlistError(f"Coverage {level:g} is out of reach for {name!r}: {cause}")


def automatic_level(task: Task, rows: int, method: str, delta: float | None) -> float | None:
    """The highest level whose out-of-fold sets are small enough; None if no level is possible."""
    possible = [level for level in AUTO_LEVELS if not obstacle(level, task.y, rows, method, delta)]
    if not len(task.tuning.rows):
        return possible[0] if possible else None
    for level in possible:
        if task.rehearse(level, method).sum(axis=1).mean() <= AUTO_MEAN_SET_SIZE:
            return level
    # Rare labels fill per-label sets at any level, so a low one would give up coverage for nothing.
    return possible[0 if method == "label" else -1] if possible else None
