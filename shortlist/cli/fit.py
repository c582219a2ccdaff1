"""The commands that write a model: `fit`, `calibrate` and `weigh`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shortlist.cli.guard import warn
from shortlist.cli.options import (
    JsonOption,
    LabelOption,
    ModelArgument,
    ModelOutput,
    Several,
    TextOption,
    TrainingLabel,
    TrainingText,
    described,
    with_fit_options,
    with_llm_options,
)
from shortlist.cli.per_task import coverage_levels, fit_parameters, task_names
from shortlist.cli.printing import counted, print_json, say
from shortlist.cli.progress import show_progress
from shortlist.cli.summaries import print_fit_summary, print_promises
from shortlist.errors import ShortlistError
from shortlist.options import FitOptions

if TYPE_CHECKING:
    import pandas as pd


_COVERAGE = FitOptions.declared()["coverage"].help


@with_fit_options
def fit(
    train: Annotated[str, typer.Argument(metavar="TRAIN", help="A table of labelled texts.")],
    *,
    label: TrainingLabel,
    text: TrainingText = None,
    output: ModelOutput,
    fit_options: dict[str, Any],
    corrections: Annotated[
        Several, described("FILE", "An output with filled `L_checked` cells (repeatable).")
    ] = None,
    as_json: JsonOption = False,
    calibration: Annotated[
        str | None, described("FILE", "Rows to calibrate on. Default: 15% of TRAIN.", "Sets")
    ] = None,
    date: Annotated[
        str | None, described("COL", "Calibrate on the newest rows, and back-test.", "Sets")
    ] = None,
) -> None:
    """Train a model on labelled texts, and calibrate its sets. No LLM is called."""
    from shortlist.jobs.inputs import read_training
    from shortlist.labeller import Labeller

    tasks = task_names(label, fit_options)
    inputs = [train, calibration, fit_options.get("descriptions"), *(corrections or ())]
    with _model_draft(output, inputs) as draft, show_progress() as progress:
        labeller = Labeller(**fit_parameters(fit_options, tasks))
        dated = [date] if date else []
        texts, labels, dates = read_training(train, text, label, dated)
        held_out = None
        if calibration:
            held_out = _oldest_first(
                *read_training(calibration, list(texts.columns), label, dated), labeller.multi_label
            )
        labeller.fit(
            texts,
            labels,
            calibration=held_out,
            corrections=_corrections(corrections, texts, tasks) if corrections else None,
            dates=dates.iloc[:, 0] if date else None,
            progress=progress,
        )
        # A multi-label task is not named after its column, which later commands look for.
        labeller.report_["label_columns"] = label
        labeller.save(draft)
    _finish(output, labeller.report_, print_json if as_json else print_fit_summary)


def calibrate(
    model: ModelArgument,
    labelled: Annotated[
        str | None,
        typer.Argument(
            metavar="LABELLED",
            help="A random sample of newer rows, with labels. Default: the model's own.",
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
    as_json: JsonOption = False,
) -> None:
    """Renew a model's thresholds from newer rows or at another coverage, without training again."""
    from shortlist.jobs.inputs import read_labelled
    from shortlist.labeller import Labeller
    from shortlist.model.coverage import coverage_requests

    with _model_draft(output, [model, labelled]) as draft:
        labeller = Labeller.load(model)
        tasks = labeller.model_.tasks
        names = [task.name for task in tasks]
        own = coverage_requests(labeller.coverage, names)
        usual = dict(zip(names, own, strict=True)) if any(own) else "auto"
        labeller.coverage = coverage_levels(coverage, names, usual)
        X = y = None
        if labelled:
            rows = read_labelled(labelled, labeller.model_, text, label, [date] if date else [])
            X, y = _oldest_first(*rows, tasks[0].multi_label)
        labeller.calibrate(X, y, window=window)
        labeller.save(draft)
    _finish(output, labeller.report_, print_json if as_json else _print_calibration)


@with_llm_options
def weigh(
    model: ModelArgument,
    output: ModelOutput,
    parameters: dict[str, Any],
    as_json: JsonOption = False,
) -> None:
    """Measure how far an LLM can be trusted, and keep its weight in the model."""
    from shortlist.labeller import Labeller

    inputs = [model, parameters.get("template")]
    with _model_draft(output, inputs) as draft, show_progress() as progress:
        labeller = Labeller.load(model, **parameters).weigh(progress=progress)
        labeller.save(draft)
    tasks = {name: {"weighing": weighing} for name, weighing in labeller.weighings_.items()}
    summary = {"llm": labeller.llm, "tasks": tasks}
    _finish(output, summary, print_json if as_json else _print_weighings)


@contextmanager
def _model_draft(output: Path, inputs: Iterable[str | Path | None]) -> Iterator[Path]:
    """Refuse a bad output path before the slow work."""
    from shortlist.files import atomic_path
    from shortlist.jobs.inputs import refuse_replacing

    if str(output) == "-":
        raise ShortlistError("A model cannot go to standard output. Give -o a file name.")
    refuse_replacing(output, inputs)
    with atomic_path(output) as draft:
        yield draft


def _finish(output: Path, report: dict[str, Any], show: Callable[[dict[str, Any]], None]) -> None:
    say(f"Wrote the model {output}.", "bold")
    show(report)


def _print_calibration(report: dict[str, Any]) -> None:
    say(f"  Calibrated on {counted(report['calibration_rows'], 'row')}.")
    print_promises(report)


def _print_weighings(summary: dict[str, Any]) -> None:
    for name, task in summary["tasks"].items():
        say(f"  {name}: {task['weighing']['text']}")


def _oldest_first(
    texts: Any, labels: "pd.DataFrame", dates: "pd.DataFrame", multi_label: bool
) -> tuple[Any, "pd.DataFrame"]:
    """The rows in order of their dates, if `dates` has a column."""
    from shortlist.model.inputs import labelled_rows, row_dates

    if dates.empty:
        return texts, labels
    rows = labelled_rows(texts, labels, multi_label)
    order = row_dates(dates.iloc[:, 0], rows).argsort(kind="stable")
    return texts.iloc[order], labels.iloc[order]


def _corrections(sources: Sequence[str], texts: "pd.DataFrame", tasks: Sequence[str]) -> Any:
    import pandas as pd

    from shortlist.jobs.corrections import read_corrections

    parts = [read_corrections(source, list(texts.columns), tasks) for source in sources]
    for source, (found, _) in zip(sources, parts, strict=True):
        if not found:
            warn(f"{source} has no filled cell in {' or '.join(f'{t}_checked' for t in tasks)}.")
    labels = pd.concat([part[1] for part in parts])
    # As a table, one multi-label column could be taken for a 0/1 column.
    return [text for part in parts for text in part[0]], labels.squeeze(axis="columns")
