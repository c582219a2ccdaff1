"""The options that shape a model, shared by `fit` and `compare`."""

from typing import Annotated, Any

import typer

SETS, _MULTI = "Sets", "Multi-label"
Several = list[str] | None


def option(metavar: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel)


LabelColumns = Annotated[list[str], option("COL", "A label column; repeat it for several tasks.")]
TextColumns = Annotated[Several, option("COL", "The text column; repeat it to join several.")]
Subjects = Annotated[
    Several, option("TEXT", 'What prompts call the task: "food hazards", or COL=TEXT (repeatable).')
]
Descriptions = Annotated[
    str | None, option("FILE", "A table of label and description, or a JSON object.")
]
Delta = Annotated[
    float | None, option("SHARE", "Hold the coverage with confidence 1 - delta.", SETS)
]
MultiLabel = Annotated[
    bool,
    typer.Option(
        "--multi-label",
        help="The label columns hold 0/1, or one holds names joined by |.",
        rich_help_panel=_MULTI,
    ),
]
Guarantee = Annotated[
    str, option("label|joint", "Cover each label, or all of a row's at once.", _MULTI)
]
NoneLabel = Annotated[str | None, option("NAME", "The label for 'none of these'.", _MULTI)]
