"""Which coverage a task can have."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shortlist.conformal.quantile import level_of, rows_needed
from shortlist.errors import ShortlistError, option_name
from shortlist.model.task import AUTO_LEVELS, AUTO_MEAN_SET_SIZE, Task
from shortlist.options import for_each_task, share

Request = float | str | None  # a level, "auto", or None for no sets


def coverage_requests(coverage: Any, names: Sequence[str]) -> list[Request]:
    requests: list[Request] = []
    for value in for_each_task("coverage", coverage, names, "auto"):
        if value is None or value in ("none", "auto"):
            requests.append("auto" if value == "auto" else None)
        else:
            requests.append(share(option_name("coverage"), value, '0.9 (or "auto" or "none")'))
    return requests


def seen_share(y: np.ndarray | None) -> float:
    """The share of new rows expected to have only labels that training saw (Good-Turing).

    `y` is None for a closed list, which has no unseen labels.
    """
    if y is None:
        return 1.0
    if y.ndim == 2:
        return float(1 - y[:, y.sum(axis=0) == 1].any(axis=1).mean())
    counts = np.bincount(y[y >= 0])
    return float(1 - (counts == 1).sum() / max(1, counts.sum()))


def obstacle(
    level: float, y: np.ndarray | None, rows: int, method: str, delta: float | None
) -> str:
    """Why `rows` calibration rows cannot give this level, or "" if they can."""
    by_rows, by_labels = level_of(rows, rows, delta), 1.0 if method == "label" else seen_share(y)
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
    name: str, level: float, y: np.ndarray | None, rows: int, method: str, delta: float | None
) -> None:
    if cause := obstacle(level, y, rows, method, delta):
        raise ShortlistError(f"Coverage {level:g} is out of reach for {name!r}: {cause}")


def automatic_level(
    task: Task, probabilities: np.ndarray, method: str, delta: float | None
) -> float | None:
    """The highest level whose out-of-fold sets are small enough; None if no level is possible.

    `probabilities` are the calibration rows'. Their labels have no say in the level.
    """
    y, rows = None if task.listed else task.counted_y, len(probabilities)
    possible = [level for level in AUTO_LEVELS if not obstacle(level, y, rows, method, delta)]
    if not possible:
        return None
    if task.barely_tuned and not task.multi_label:
        expected = np.sort(probabilities)[:, -AUTO_MEAN_SET_SIZE:].sum(axis=1).mean()
        return next((level for level in possible if level <= expected), possible[-1])
    if not len(task.tuning.rows):
        return possible[0]
    # Rare labels fill per-label sets at any level, so a low one would give up coverage for nothing.
    return task.compact_level(possible, method) or possible[0 if method == "label" else -1]
