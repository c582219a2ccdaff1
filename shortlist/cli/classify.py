"""`shortlist classify`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shortlist.cli.options import JsonOption, ModelArgument, TextOption, with_llm_options
from shortlist.cli.printing import counted, dollars, print_json, say
from shortlist.cli.progress import show_progress
from shortlist.cli.summaries import print_estimate, print_job_summary, print_messages
from shortlist.errors import ShortlistError, require_choice, require_extra

if TYPE_CHECKING:
    from shortlist.jobs.job import Status


def _engine_option(metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Engine", **more)


@with_llm_options
def classify(
    model: ModelArgument,
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A table, a file of lines, or - for stdin.")
    ],
    parameters: dict[str, Any],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="The table to write: .csv, .tsv, .xlsx, .jsonl, .parquet, or - for stdout.",
        ),
    ] = None,
    text: TextOption = None,
    details: Annotated[
        bool,
        typer.Option("--details", help="Add probabilities, the scorer's label, reply and shots."),
    ] = False,
    evidence: Annotated[
        bool, typer.Option("--evidence", help="Add the words that point to each label.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count calls, tokens and cost; send nothing.")
    ] = False,
    as_json: JsonOption = False,
    engine: Annotated[str, _engine_option("local|ray", "What runs the job.")] = "local",
    workers: Annotated[int | None, _engine_option("N", "Ray workers. Default: 2.", min=1)] = None,
    ray_address: Annotated[
        str | None, _engine_option("ADDRESS", "A Ray cluster. Default: a new local Ray.")
    ] = None,
    ray_storage: Annotated[
        Path | None, _engine_option("DIR", "A folder for checkpoints that every node sees.")
    ] = None,
) -> None:
    """Label every row of a file. If the job stops, the same command resumes it."""
    started = time.monotonic()
    require_choice("engine", engine, ("local", "ray"))
    if engine == "ray":
        require_extra("ray", "ray")
    elif workers or ray_address or ray_storage:
        raise ShortlistError("--workers, --ray-address and --ray-storage need --engine ray.")
    if not (output or dry_run):
        raise ShortlistError("Name the output with -o, such as -o labelled.csv, or use --dry-run.")
    if output == "-" and as_json and not dry_run:
        raise ShortlistError("-o - and --json would both write to standard output. Choose one.")

    from shortlist.jobs.job import Job

    job = Job(model, source, text=text, details=details, evidence=evidence, parameters=parameters)
    if dry_run or not output:
        with show_progress() as progress:
            estimate = job.dry_run(progress)
        (print_json if as_json else print_estimate)(estimate)
        return

    on_ray = None
    if engine == "ray":
        from shortlist.jobs.cluster import RayEngine

        on_ray = RayEngine(workers or 2, ray_address, ray_storage)
    with show_progress() as progress:
        summary = job.run(
            output,
            on_ray,
            progress,
            lambda status: progress("Classifying", status.rows, job.table.n_rows, _detail(status)),
        )
    place = "standard output" if output == "-" else output
    seconds = time.monotonic() - started
    say(f"Wrote {counted(summary['rows'], 'row')} to {place} in {seconds:,.1f} s.", "bold")
    if as_json:
        print_messages(summary)
        print_json(summary)
    else:
        print_job_summary(summary)


def _detail(status: "Status") -> str:
    parts = [
        counted(status.calls, "call") if status.calls else "",
        f"{status.failures:,} failed" if status.calls or status.failures else "",
        dollars(status.cost) if status.cost else "",
    ]
    return ", ".join(filter(None, parts))
