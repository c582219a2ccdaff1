"""Options that several commands share, declared once."""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from shortlist.errors import ShortlistError
from shortlist.llm.options import FORMS, LLMOptions
from shortlist.options import PromptOptions

CHOICES = {name: each.choices for name, each in PromptOptions.declared().items()}
ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file, as `fit` writes it.")
]
TextOption = Annotated[
    list[str] | None,
    typer.Option(
        "--text",
        metavar="COL",
        help="The text column; repeat it to join several. Default: the model's.",
    ),
]
LabelOption = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="COL", help="A label column. Default: the model's."),
]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Put the summary on standard output, as JSON.")
]

# By help panel: name -> (type, what stands for the value, help).
_PANELS: dict[str, dict[str, tuple[Any, str, str]]] = {
    "LLM": {
        "llm": (
            str,
            "SPEC",
            "`none` (default), `local`, `local:HF_ID_OR_DIR`, `vllm:MODEL`, `openai:MODEL` or "
            "`langchain:PROVIDER:MODEL`.",
        ),
        "base_url": (list[str], "URL", "The server; repeat it to spread the calls over several."),
        "api_key_env": (str, "NAME", "The environment variable that holds the server's key."),
        "concurrency": (int, "N", "Requests in flight. Default: 8."),
        "cache_dir": (Path, "DIR", "Where replies are recorded. Default: your cache folder."),
        "timeout": (float, "SECONDS", "How long to wait for one reply."),
        "max_reply_tokens": (int, "N", "The cap on a reply. Raise it for a reasoning model."),
        "context_window": (int, "N", "The tokens that the model takes, if the server won't say."),
        "form": (str, "|".join(FORMS), "Which endpoint to call. Default: chat."),
        "request": (str, "JSON", "Further request parameters, as a JSON object."),
    },
    "Prompt": {
        "strategy": (str, "NAME", "Classes to show: conf, all, limit, top-k, nearest."),
        "shots": (str, "", "Which examples of a class to show. Default: similar."),
        "shot_order": (str, "", "Where the likeliest class stands. Default: last."),
        "top_k": (int, "N", "The k of the top-k and nearest strategies. Default: 5."),
        "max_classes": (int, "N", "The most classes in a conf prompt. Default: 20."),
        "max_prompt_tokens": (int, "N", "Shorten prompts to this many tokens."),
        "template": (Path, "FILE", "A Jinja template of your own."),
        "reply": (str, "WAY", "`constrained` to the classes shown (default), or `free`."),
    },
    "Decision": {
        "decision": (str, "", "Weigh the reply against the scorer (default), or take it as final."),
        "ask": (str, "", "Ask where a reply could change the label (default), or on all rows."),
        "max_error": (float, "SHARE", "Bound the error of rows not for review, such as 0.05."),
    },
    "Limits": {
        "max_requests": (int, "N", "Stop, resumably, after this many requests."),
        "max_cost": (float, "DOLLARS", "Stop, resumably, at this cost."),
        "requests_per_minute": (float, "N", "Keep under this rate."),
        "tokens_per_minute": (float, "N", "Keep under this rate."),
        "input_price": (float, "DOLLARS", "For a million prompt tokens, if not a listed price."),
        "output_price": (float, "DOLLARS", "For a million reply tokens."),
    },
}
LLM_OPTION_NAMES = [name for options in _PANELS.values() for name in options]
_CLASSIFIER_PARAMETERS = ("base_url", "concurrency", "cache_dir")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_llm_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the LLM options to a command, except those for which it has a parameter of its own.

    The command's parameter `parameters` gets those that the user gave, as keyword arguments for
    `load` or `ShortlistClassifier`.
    """
    own = inspect.signature(command).parameters
    added = [
        _parameter(panel, name, *declaration)
        for panel, options in _PANELS.items()
        for name, declaration in options.items()
        if name not in own
    ]
    return with_options(command, added, "parameters", _classifier_parameters)


def with_options(
    command: Callable[..., None],
    added: Sequence[inspect.Parameter],
    receiver: str,
    collect: Callable[..., Any],
) -> Callable[..., None]:
    """The command with further options. Its parameter `receiver` gets `collect(**their values)`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        values = {parameter.name: arguments.pop(parameter.name) for parameter in added}
        command(**arguments, **{receiver: collect(**values)})

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for parameter in (added if own.name == receiver else [own])
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


def _parameter(panel: str, name: str, kind: Any, metavar: str, help: str) -> inspect.Parameter:
    metavar = metavar or "|".join(CHOICES[name])
    option = typer.Option(flag(name), metavar=metavar, help=help, rich_help_panel=panel)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _classifier_parameters(**values: Any) -> dict[str, Any]:
    given = {name: value for name, value in values.items() if value is not None}
    if "request" in given:
        try:
            given["request"] = json.loads(given["request"])
        except ValueError as error:
            example = """'{"reasoning_effort": "low"}'"""
            raise ShortlistError(f"--request takes JSON, such as {example}: {error}.") from None
    options = {f.name: given[f.name] for f in fields(LLMOptions) if f.name in given}
    LLMOptions(**options)  # A bad value is refused before any slow work.
    nested = {name: given.pop(name) for name in options if name not in _CLASSIFIER_PARAMETERS}
    return given | ({"llm_options": nested} if nested else {})
