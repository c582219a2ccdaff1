"""The commands that write a model: `fit`, `calibrate` and `weigh`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from shortlist.cli.guard import warn
from shortlist.cli.options import (
    CorrectionsOption,
    JsonOption,
    LabelOption,
    ModelArgument,
    ModelOutput,
    OverwriteOption,
    Several,
    TextOption,
    TrainingText,
    VerboseOption,
    class_files,
    coverage_levels,
    described,
    fit_parameters,
    listed_columns,
    reads_tables,
    task_names,
    with_encoder_options,
    with_fit_options,
    with_llm_options,
)
from shortlist.cli.printing import counted, print_facts, print_json, say, show_progress
from shortlist.cli.summaries import print_fit_summary, print_next, print_promises
from shortlist.errors import ShortlistError
from shortlist.options import FitOptions

_COVERAGE = FitOptions.declared()["coverage"].help


@reads_tables("train", "calibration")
@with_fit_options
def fit(
    train: Annotated[
        str | None,
        typer.Argument(metavar="[TRAIN]", help="Labelled texts. Optional with --classes."),
    ] = None,
    *,
    label: Annotated[Several, described("COL", "A label column; repeat it for several.")] = None,
    text: TrainingText = None,
    output: ModelOutput,
    fit_options: dict[str, Any],
    corrections: CorrectionsOption = None,
    overwrite: OverwriteOption = False,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
    calibration: Annotated[
        str | None, described("FILE", "Rows to calibrate on. Default: 15% of TRAIN.", "Sets")
    ] = None,
    date: Annotated[
        str | None, described("COL", "Calibrate on the newest rows, and back-test.", "Sets")
    ] = None,
) -> None:
    """Make a model from labelled texts, a list of classes, or both. No LLM is called."""
    lists = fit_options.get("classes", [])
    if not (train or lists):
        raise ShortlistError("Give a table of labelled texts, or a list of classes with --classes.")
    label = label or listed_columns(lists) or ([] if train else ["label"])
    if not label:
        raise ShortlistError(f"Name the label column of {train} with --label.")

    from shortlist.data.classes import with_lists
    from shortlist.data.dataset import Dataset
    from shortlist.jobs.corrections import read_corrections
    from shortlist.jobs.inputs import read_training
    from shortlist.model.training import fit as train_model

    tasks = task_names(label, fit_options)
    dated = [date] if date else []
    inputs = [train, calibration, fit_options.get("descriptions"), *(corrections or ())]
    inputs += class_files(lists, tasks).values()
    with model_output(output, inputs, overwrite) as save, show_progress() as progress:
        options = FitOptions(**fit_parameters(fit_options, tasks))
        rows = replace(Dataset.empty(tasks, options.multi_label), text_columns=text or [])
        if train:
            X, y, dates = read_training(train, text, label, dated)
            rows = Dataset.of(X, y, options.multi_label, dates.iloc[:, 0] if date else None)
        # A multi-label task is not named after its column, which later commands look for.
        known = rows = with_lists(replace(rows, label_columns=label), options)
        held = None
        if calibration:
            X, y, dates = read_training(calibration, rows.text_columns, label, dated)
            known += (held := rows.like(X, y, dates.iloc[:, 0] if date else None))
        fixed = read_corrections(corrections, known) if corrections else None
        model = train_model(rows, options, calibration=held, corrections=fixed, progress=progress)
        save(model)
    print_json(model.report) if as_json else print_fit_summary(model.report, verbose)
    warn(*model.report["warnings"])
    if train:
        print_next("classify", output, "NEW.csv", "-o", "labelled.csv")
    else:
        print_next("teach", output, "TEXTS.csv", "-o", "taught.model")


@reads_tables("labelled")
@with_encoder_options
def calibrate(
    model: ModelArgument,
    labelled: Annotated[
        str | None,
        typer.Argument(
            metavar="LABELLED", help="Newer rows, drawn at random. Default: the model's."
        ),
    ] = None,
    *,
    output: ModelOutput,
    text: TextOption = None,
    label: LabelOption = None,
    coverage: Annotated[Several, described("LEVEL", f"{_COVERAGE} Default: the model's.")] = None,
    window: Annotated[
        int | None, described("N", "Add the rows to the model's own, and keep the latest N.")
    ] = None,
    date: Annotated[
        str | None, described("COL", "Order the rows by this column. Default: last is newest.")
    ] = None,
    overwrite: OverwriteOption = False,
    encoder_options: dict[str, Any],
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Renew a model's thresholds from newer rows or at another coverage, without training again."""
    from shortlist.jobs.inputs import read_labelled
    from shortlist.model import calibrating
    from shortlist.model.coverage import coverage_requests
    from shortlist.model.file import load_model

    with model_output(output, [model, labelled], overwrite) as save:
        old, rows = load_model(model, **encoder_options), None
        names = [task.name for task in old.tasks]
        own = coverage_requests(old.options.coverage, names)
        usual = dict(zip(names, own, strict=True)) if any(own) else "auto"
        levels = coverage_levels(coverage, names, usual)
        if labelled:
            X, y, dates = read_labelled(labelled, old, text, label, [date] if date else [])
            rows = old.rows(X, y, dates.iloc[:, 0] if date else None)
        save(new := calibrating.calibrate(old, rows, window=window, coverage=levels))
    say(f"  Calibrated on {counted(new.report['calibration_rows'], 'row')}.")
    print_json(new.report) if as_json else print_promises(new.report, verbose)
    warn(*new.report["warnings"])
    print_next("classify", output, "NEW.csv", "-o", "labelled.csv")


@with_llm_options
def weigh(
    model: ModelArgument,
    output: ModelOutput,
    parameters: dict[str, Any],
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Measure how far an LLM can be trusted, and keep its weight in the model."""
    from shortlist.pipeline.pipeline import Pipeline

    inputs = [model, parameters.get("template")]
    with model_output(output, inputs, overwrite) as save, show_progress() as progress:
        pipeline = Pipeline.load(model, **parameters)
        save(replace(pipeline.weighed_model(progress), prompt_options=pipeline.options.saved()))
    tasks = {name: {"weighing": own} for name, own in pipeline.weighing_summaries().items()}
    if as_json:
        print_json({"llm": parameters["llm"], "tasks": tasks})
    else:
        print_facts(*((name, task["weighing"]["text"]) for name, task in tasks.items()))


@contextmanager
def model_output(
    output: Path, inputs: Iterable[Any], overwrite: bool
) -> Iterator[Callable[[Any], None]]:
    """Refuse a bad output path before the slow work, and give the function that saves a model."""
    from shortlist.jobs.outputs import MODEL, output_file
    from shortlist.model.file import save_model

    with output_file(output, MODEL, inputs, overwrite) as draft:
        yield lambda model: save_model(model, draft)
    say(f"Wrote the model {output}.", "bold")
