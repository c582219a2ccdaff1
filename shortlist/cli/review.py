"""`shortlist review`."""

import shlex
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shortlist.cli.options import (
    ModelArgument,
    OverwriteOption,
    TextOption,
    described,
    output_option,
    reads_tables,
    switch,
)
from shortlist.cli.printing import counted, out, percent, print_facts, say, show_progress
from shortlist.errors import ShortlistError

if TYPE_CHECKING:
    from shortlist.jobs.review import ReviewJob


@reads_tables("source")
def review(
    model: ModelArgument,
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="Texts, or an output of `classify` or `audit`.")
    ],
    output: Annotated[str, output_option("OUT", "The labelled file to write, or the sheet.")],
    text: TextOption = None,
    sheet: Annotated[
        int | None, described("N", "Open no page; write the next N rows as a sheet to fill in.")
    ] = None,
    port: Annotated[int, described("N", "The page's port. Default: any free one.")] = 0,
    no_browser: Annotated[bool, switch("--no-browser", "Only print the page's address.")] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Label the rows that matter most, while the model learns. The same command resumes."""
    from shortlist.jobs.review import ReviewJob

    if sheet is not None:
        if sheet < 1:
            raise ShortlistError(f"--sheet takes the number of rows, at least 1, not {sheet}.")
        job = ReviewJob(model, source, output, text=text, overwrite=overwrite, sheet=True)
        cards = job.write_sheet(sheet)
        say(f"Wrote {counted(len(cards), 'row')} to {output}.", "bold")
        if drawn := sum(card.blind for card in cards):
            say(f"{drawn:,} of them are random, and have no candidates. Do not skip those.")
        say(f"Fill in {' and '.join(f'{task.name}_checked' for task in job.review.model.tasks)}.")
    else:
        from shortlist.web.review import ReviewPage
        from shortlist.web.server import listen

        with (
            listen(port=port) as listener,
            ReviewJob(model, source, output, text=text, overwrite=overwrite) as job,
        ):
            say("Choosing the first rows.")
            job.review.learn()
            page = ReviewPage(job, listener)
            say(page.url, console=out)
            say(f"Open that address. Finish there, or Ctrl-C here, writes {output}.")
            if not no_browser:  # A browser in a terminal would not return.
                threading.Thread(target=webbrowser.open, args=[page.url], daemon=True).start()
            page.serve()
            with show_progress() as progress:
                summary = job.save(progress)
        say(f"Wrote {counted(summary['rows'], 'row')} to {output}.", "bold")
        _print_state(job)
    say(f"To keep what the answers teach: {_teach_command(model, job)}")


def _print_state(job: "ReviewJob") -> None:
    answers, accuracy = job.review.queue.answers(), job.review.accuracy()
    print_facts(
        ("Answered", f"{counted(len(answers.labels), 'text')}, {len(answers.drawn):,} at random"),
        *(
            (task, f"{percent(own.low)} to {percent(own.high)} of the other texts are right")
            for task, own in accuracy.items()
            if own
        ),
    )


def _teach_command(model: Path, job: "ReviewJob") -> str:
    text = [part for column in job.text_columns for part in ("--text", column)]
    arguments = [model, job.table.name, *text, "--corrections", job.output]
    taught = model.with_stem(f"{model.stem}-taught")
    return shlex.join(map(str, ["shortlist", "teach", *arguments, "-o", taught]))
