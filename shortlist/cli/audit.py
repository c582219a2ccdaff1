"""`shortlist audit`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shortlist.cli.options import (
    JsonOption,
    OverwriteOption,
    TrainingLabel,
    TrainingText,
    fit_parameters,
    output_option,
    reads_tables,
    task_names,
    with_flags,
)
from shortlist.cli.printing import counted, print_facts, print_json, say, show_progress
from shortlist.errors import ShortlistError
from shortlist.options import SET_OPTIONS, FitOptions

if TYPE_CHECKING:
    from shortlist.teaching.audit import AuditSummary

_PAIRS_SHOWN = 10
_with_scorer_options = partial(
    with_flags,
    groups=[FitOptions],
    receiver="fit_options",
    collect=dict,
    without=(*SET_OPTIONS, "task"),
)


@reads_tables("train")
@_with_scorer_options
def audit(
    train: Annotated[str, typer.Argument(metavar="TRAIN", help="A table of labelled texts.")],
    *,
    label: TrainingLabel,
    text: TrainingText = None,
    output: Annotated[str, output_option("OUT", "The table of suspects, or - for stdout.")],
    fit_options: dict[str, Any],
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """List the rows whose label is probably wrong, likeliest error first. No LLM is called."""
    import pandas as pd

    from shortlist.data.dataset import Dataset
    from shortlist.jobs.inputs import open_texts, training_columns
    from shortlist.jobs.outputs import output_file
    from shortlist.jobs.tables import write_table
    from shortlist.jobs.tables.header import fold
    from shortlist.teaching import audit as auditing

    if output == "-" and as_json:
        raise ShortlistError("-o - and --json would both write to standard output. Choose one.")
    options = FitOptions(**fit_parameters(fit_options, task_names(label, fit_options)))
    table, columns = open_texts(train, text, others=label)
    X, y, _ = training_columns(table, columns, text, label)
    rows = Dataset.of(X, y, options.multi_label)
    added = set(map(fold, auditing.audit_columns(list(rows.labels))))
    if clashes := [name for name in table.columns if fold(name) in added]:
        raise ShortlistError(
            f"{table.name} already has columns that the audit adds: "
            f"{', '.join(map(repr, clashes))}. Rename or remove them."
        )
    inputs = [train, fit_options.get("descriptions")]
    with (
        output_file(output, "table of suspects", inputs, overwrite) as draft,
        write_table(draft, table) as writer,
        show_progress() as progress,
    ):
        found = auditing.audit(rows, options, progress)
        suspects = found.suspects
        writer.write(pd.concat([table.read().iloc[suspects.index], suspects], axis="columns"))
    place = "standard output" if output == "-" else output
    say(f"Wrote {counted(len(suspects), 'suspect')} of {len(rows):,} rows to {place}.", "bold")
    (print_json if as_json else _print_summary)(found.summary)


def _print_summary(summary: "AuditSummary") -> None:
    for name, task in summary["tasks"].items():
        pairs = [f"{one!r} and {other!r}" for one, other in task["same_classes"]]
        if len(pairs) > _PAIRS_SHOWN:
            pairs[_PAIRS_SHOWN:] = [f"{len(pairs) - _PAIRS_SHOWN:,} more, which --json lists"]
        say(name, "bold")
        print_facts(
            ("Labels in doubt", f"{task['suspects']:,}"),
            ("Repeats with another label", task["conflicting_repeats"] or None),
            ("Classes that seem the same", "; ".join(pairs)),
        )
    if summary["suspects"]:
        say("Put the right labels in the `_checked` cells, and give the file to fit --corrections.")
