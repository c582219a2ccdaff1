"""The options that shape a model, shared by `fit` and `compare`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from shortlist.cli.options import with_options
from shortlist.cli.per_task import by_task

SETS, _MULTI = "Sets", "Multi-label"
Several = list[str] | None


def option(metavar: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel)


@dataclass(frozen=True)
class ModelOptions:
    label: Annotated[list[str], option("COL", "A label column; repeat it for several tasks.")]
    text: Annotated[Several, option("COL", "The text column; repeat it to join several.")] = None
    task: Annotated[
        Several,
        option("TEXT", 'What prompts call the task: "food hazards", or COL=TEXT (repeatable).'),
    ] = None
    descriptions: Annotated[
        str | None, option("FILE", "A table of label and description, or a JSON object.")
    ] = None
    seed: Annotated[int, option("N", "Fixes the split and every other random choice.")] = 0
    conformal: Annotated[
        str, option("METHOD", "lac, aps, raps, mondrian or, for `fit`, cross.", SETS)
    ] = "lac"
    delta: Annotated[
        float | None, option("SHARE", "Hold the coverage with confidence 1 - delta.", SETS)
    ] = None
    multi_label: Annotated[
        bool,
        typer.Option(
            "--multi-label",
            help="The label columns hold 0/1, or one holds names joined by |.",
            rich_help_panel=_MULTI,
        ),
    ] = False
    guarantee: Annotated[
        str, option("label|joint", "Cover each label, or all of a row's at once.", _MULTI)
    ] = "label"
    none_label: Annotated[str | None, option("NAME", "The label for 'none of these'.", _MULTI)] = (
        None
    )

    @property
    def tasks(self) -> list[str]:
        from shortlist.data.labels import MULTI_LABEL_TASK

        return [MULTI_LABEL_TASK] if self.multi_label else self.label

    def parameters(self) -> dict[str, Any]:
        """As keyword arguments of `ShortlistClassifier`."""
        from shortlist.jobs.descriptions import read_descriptions

        described = read_descriptions(self.descriptions, self.tasks) if self.descriptions else None
        return {
            "task": by_task("--task", self.task, self.tasks) or None,
            "descriptions": described,
            "random_state": self.seed,
            "conformal": self.conformal,
            "delta": self.delta,
            "multi_label": self.multi_label,
            "guarantee": self.guarantee,
            "none_label": self.none_label,
        }


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add these options to a command, whose parameter `options` gets them."""
    added = list(inspect.signature(ModelOptions).parameters.values())
    return with_options(command, added, "options", ModelOptions)
