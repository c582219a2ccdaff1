"""`shortlist teach`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shortlist.cli.fit import model_output
from shortlist.cli.guard import warn
from shortlist.cli.options import (
    CorrectionsOption,
    JsonOption,
    ModelArgument,
    OverwriteOption,
    TextOption,
    output_option,
    switch,
    with_flags,
    with_llm_options,
)
from shortlist.cli.printing import by_kind, counted, print_facts, print_json, show_progress
from shortlist.cli.summaries import print_estimate, print_llm_use, print_promises
from shortlist.errors import ShortlistError
from shortlist.options import TeachOptions

if TYPE_CHECKING:
    from shortlist.teaching.teach import TeachSummary

_STOPPED = {
    "questions": "at the cap of --questions",
    "settled": "early, as the answers no longer changed the model",
    "texts": "as every text has a label",
}


@partial(with_llm_options, without=("ask", "max_error"))
@partial(with_flags, groups=[TeachOptions], receiver="options", collect=TeachOptions.of)
def teach(
    model: ModelArgument,
    source: Annotated[
        str, typer.Argument(metavar="TEXTS", help="A table, a file of lines, or - for stdin.")
    ],
    *,
    output: Annotated[Path | None, output_option("MODEL2", "The model file to write.")] = None,
    text: TextOption = None,
    corrections: CorrectionsOption = None,
    options: TeachOptions,
    parameters: dict[str, Any],
    dry_run: Annotated[bool, switch("--dry-run", "Count calls and cost; send nothing.")] = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Learn from unlabelled texts, and from an LLM's answers about those that teach most."""
    if not (output or dry_run):
        raise ShortlistError(
            "Name the new model with -o, such as -o taught.model, or use --dry-run."
        )

    from dataclasses import replace

    from shortlist.data.texts import as_texts
    from shortlist.jobs.corrections import added_to, read_corrections
    from shortlist.jobs.inputs import open_texts
    from shortlist.pipeline.pipeline import Pipeline
    from shortlist.teaching import teach as teaching

    pipeline = Pipeline.load(model, **parameters)
    others = added_to(pipeline.model.calibration_rows)
    table, columns = open_texts(source, text, pipeline.model.text_columns, others)
    if not pipeline.model.text_columns:  # A model made from a class list learns its column here.
        held = replace(pipeline.model.calibration_rows, text_columns=list(text or columns))
        named = replace(pipeline.model, calibration_rows=held)
        pipeline = Pipeline(named, pipeline.options, pipeline.llm)
    texts = [own for chunk in table.chunks(10_000) for own in as_texts(chunk[columns])]
    known = pipeline.model.training_rows() + pipeline.model.calibration_rows
    fixed = read_corrections(corrections, known) if corrections else None
    if dry_run or not output:
        with show_progress() as progress:
            estimate = teaching.estimate_teaching(pipeline, texts, fixed, options, progress)
        why = "Teaching stops early once the answers no longer change the model."
        print_json(estimate) if as_json else print_estimate(estimate, why)
        return
    inputs = [model, source, parameters.get("template"), *(corrections or ())]
    with model_output(output, inputs, overwrite) as save, show_progress() as progress:
        taught = teaching.teach(pipeline, texts, fixed, options, progress)
        save(taught.model)
    (print_json if as_json else _print_summary)(taught.summary)
    warn(*taught.model.report["warnings"])


def _print_summary(summary: "TeachSummary") -> None:
    report, guesses, answers = summary["report"], summary["guesses"], summary["answers"]
    nothing = "" if answers else "nothing: texts alone are unlikely to improve this model"
    print_facts(
        ("Texts", f"{summary['texts']:,} read"),
        ("From texts alone", f"labels for {counted(guesses, 'text')}" if guesses else nothing),
        ("From an LLM", f"labels for {counted(answers, 'text')}" if answers else ""),
        ("Corrections", report["corrections"] or ""),
        *((name, weighing["text"]) for name, weighing in summary["weighings"].items()),
        ("Asking ended", _STOPPED.get(summary["stopped"] or "")),
        ("Failures", by_kind(summary["failures"])),
    )
    if summary["llm"]:
        print_llm_use(summary)
    print_promises(report)
