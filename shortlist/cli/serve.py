"""`shortlist serve`."""

from contextlib import ExitStack
from typing import Annotated, Any

from shortlist.cli.options import (
    Command,
    ModelArgument,
    described,
    switch,
    with_flags,
    with_llm_options,
)
from shortlist.cli.printing import say, show_progress
from shortlist.options import ServiceLimits


def _with_limits(command: Command) -> Command:
    return with_flags(command, [ServiceLimits], "limits", dict)


@_with_limits
@with_llm_options
def serve(
    model: ModelArgument,
    parameters: dict[str, Any],
    limits: dict[str, Any],
    host: Annotated[str, described("HOST", "Where to listen.", None, "--host")] = "127.0.0.1",
    port: Annotated[int, described("N", "The port, or 0 for any free one.")] = 8080,
    details: Annotated[
        bool, switch("--details", "Add probabilities, the scorer's label, reply and shots.")
    ] = False,
    evidence: Annotated[bool, switch("--evidence", "Add the words behind each label.")] = False,
) -> None:
    """Label texts over HTTP. Clients send the token in SHORTLIST_TOKEN, or one that is printed."""
    from shortlist.pipeline.pipeline import Pipeline
    from shortlist.web import service

    with ExitStack() as starting:
        shown = starting.enter_context(show_progress())

        def ready(message: str) -> None:
            starting.close()
            say(message)

        options = {"details": details, "evidence": evidence, "progress": shown, **limits}
        service.serve(Pipeline.load(model, **parameters), host, port, say=ready, **options)
