"""Options that take one value for all tasks, or `COL=VALUE` for one."""

from collections.abc import Callable, Sequence
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.options import FitOptions


def task_names(label: list[str], fit_options: dict[str, Any]) -> list[str]:
    from shortlist.data.labels import MULTI_LABEL_TASK

    return [MULTI_LABEL_TASK] if fit_options.get("multi_label") else label


def fit_parameters(fit_options: dict[str, Any], tasks: Sequence[str]) -> dict[str, Any]:
    """The fit options that the user typed, as the values that `FitOptions` takes."""
    from shortlist.jobs.descriptions import read_descriptions

    readers: dict[str, Callable[[Any], Any]] = {
        "task": lambda values: by_task("--task", values, tasks),
        "coverage": lambda values: coverage_levels(values, tasks, FitOptions.coverage),
        "descriptions": lambda source: read_descriptions(source, tasks),
    }
    return {n: readers[n](value) if n in readers else value for n, value in fit_options.items()}


def by_task(option: str, values: Sequence[str] | None, tasks: Sequence[str]) -> dict[str, str]:
    """Values of the form `COL=VALUE` go to that task, and a bare one to all the others."""
    from shortlist.jobs.tables.header import fold

    spelling, given = {fold(task): task for task in tasks}, dict[str | None, str]()
    for value in values or ():
        splits = [(value[:at], value[at + 1 :]) for at, c in enumerate(value) if c == "="]
        named = [(spelling[fold(name)], rest) for name, rest in splits if fold(name) in spelling]
        if splits and not named:
            raise ShortlistError(
                f"{option} {value!r} names no task. Before the '=', put one of: "
                f"{', '.join(map(repr, tasks))}."
            )
        key, rest = named[0] if named else (None, value)
        if given.setdefault(key, rest) != rest:
            raise ShortlistError(
                f"{option} is given twice, as {given[key]!r} and {rest!r}. Write COL=VALUE for "
                "each task."
            )
    return {t: given.get(t, given.get(None, "")) for t in tasks if t in given or None in given}


def coverage_levels(
    values: Sequence[str] | None, tasks: Sequence[str], usual: Any
) -> dict[str, Any]:
    """A level for each task. `usual` stands where none is given: one for all, or one a task."""
    levels = usual if isinstance(usual, dict) else dict.fromkeys(tasks, usual)
    for task, value in by_task("--coverage", values, tasks).items():
        word = value.strip().lower()
        try:
            levels[task] = {"auto": "auto", "none": None}[word] if word.isalpha() else float(word)
        except (KeyError, ValueError):
            raise ShortlistError(
                f"--coverage takes auto, none or a number such as 0.9, not {value!r}."
            ) from None
    return levels
