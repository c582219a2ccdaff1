"""`shortlist classify`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from shortlist.cli.options import (
    JsonOption,
    ModelArgument,
    OverwriteOption,
    TextOption,
    VerboseOption,
    described,
    output_option,
    reads_tables,
    switch,
    with_llm_options,
)
from shortlist.cli.printing import counted, dollars, print_json, say, show_progress
from shortlist.cli.summaries import print_estimate, print_job_summary, print_messages, print_next
from shortlist.errors import ShortlistError, require_choice, require_extra

_OUTPUT = "The table to write: .csv, .tsv, .xlsx, .jsonl, .parquet, or - for stdout."


@reads_tables("source")
@with_llm_options
def classify(
    model: ModelArgument,
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A table, a file of lines, or - for stdin.")
    ],
    parameters: dict[str, Any],
    output: Annotated[str | None, output_option("OUT", _OUTPUT)] = None,
    text: TextOption = None,
    details: Annotated[
        bool, switch("--details", "Add probabilities, the scorer's label, reply and shots.")
    ] = False,
    evidence: Annotated[bool, switch("--evidence", "Add the words behind each label.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Count calls and cost; send nothing.")] = False,
    overwrite: OverwriteOption = False,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
    engine: Annotated[str, described("local|ray", "What runs the job.", "Engine")] = "local",
    workers: Annotated[int | None, described("N", "Ray workers. Default: 2.", "Engine")] = None,
    ray_address: Annotated[
        str | None, described("ADDRESS", "A Ray cluster. Default: a new local Ray.", "Engine")
    ] = None,
    ray_storage: Annotated[
        Path | None, described("DIR", "A folder for checkpoints that every node sees.", "Engine")
    ] = None,
) -> None:
    """Label every row of a file. If the job stops, the same command resumes it."""
    started = time.monotonic()
    require_choice("engine", engine, ("local", "ray"))
    on_ray = None
    if engine == "ray":
        require_extra("ray", "ray")
        from shortlist.jobs.cluster import RayEngine

        on_ray = RayEngine(2 if workers is None else workers, ray_address, ray_storage)
    elif workers is not None or ray_address or ray_storage:
        raise ShortlistError("--workers, --ray-address and --ray-storage need --engine ray.")
    if not (output or dry_run):
        raise ShortlistError("Name the output with -o, such as -o labelled.csv, or use --dry-run.")
    if output == "-" and as_json and not dry_run:
        raise ShortlistError("-o - and --json would both write to standard output. Choose one.")

    from shortlist.jobs.job import Job, Status

    job = Job(model, source, text=text, details=details, evidence=evidence, parameters=parameters)
    if dry_run or not output:
        with show_progress() as progress:
            estimate = job.dry_run(progress)
        (print_json if as_json else print_estimate)(estimate)
        return

    def report(status: Status) -> None:
        detail = [counted(status.calls, "call")] if status.calls else []
        detail += [f"{status.failures:,} failed"] if status.calls or status.failures else []
        detail += [dollars(status.cost)] if status.cost else []
        progress("Classifying", status.rows, job.table.n_rows, *detail)

    with show_progress() as progress:
        summary = job.run(output, on_ray, progress, report, overwrite=overwrite)
    place = "standard output" if output == "-" else output
    seconds = time.monotonic() - started
    say(f"Wrote {counted(summary['rows'], 'row')} to {place} in {seconds:,.1f} s.", "bold")
    print_json(summary) if as_json else print_job_summary(summary, verbose)
    print_messages(summary)
    if source != "-" and any(task["review_reasons"] for task in summary["tasks"].values()):
        columns = [word for name in text or () for word in ("--text", name)]
        print_next("review", model, source, *columns, "-o", "reviewed.csv")
