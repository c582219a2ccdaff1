"""The `shortlist` command. Its modules import numerical libraries only inside a command."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from shortlist import __version__
from shortlist.cli.audit import audit
from shortlist.cli.classify import classify
from shortlist.cli.compare import compare
from shortlist.cli.demo import demo, food
from shortlist.cli.evaluate import evaluate
from shortlist.cli.explain import explain
from shortlist.cli.fit import calibrate, fit, weigh
from shortlist.cli.guard import guarded
from shortlist.cli.options import switch
from shortlist.cli.review import review
from shortlist.cli.serve import serve
from shortlist.cli.teach import teach
from shortlist.process import rare_collections

app = typer.Typer(
    help="Label texts among many classes: a cheap scorer, conformal sets, and an LLM only where "
    "it helps.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo,
    fit,
    teach,
    classify,
    evaluate,
    explain,
    weigh,
    calibrate,
    review,
    audit,
    compare,
    serve,
):
    app.command()(guarded(command))

data = typer.Typer(help="Download a public data set.", no_args_is_help=True)
data.command()(guarded(food))
app.add_typer(data, name="data")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, switch("--version", "Show the version.")] = False) -> None:
    if version:
        print(f"shortlist {__version__}")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal or pipe takes every letter.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A scheduler's SIGTERM, too, lets replies in flight be recorded and drafts be removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The process is about to end, so its last garbage collection would be work for nothing.
    atexit.register(gc.freeze)
    with rare_collections:
        app(prog_name="shortlist")
