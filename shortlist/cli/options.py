"""The arguments that commands share, and the flags that derive from the declared options."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from shortlist.errors import flag
from shortlist.llm.options import LLMOptions
from shortlist.options import FitOptions, Options, PromptOptions, option

Command = Callable[..., None]
Several = list[str] | None


def described(metavar: str, help: str, panel: str | None = None, *names: str) -> Any:
    """An option that is one command's own. Its flag is its parameter's name, or `names`."""
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


def switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def output_option(metavar: str, help: str) -> Any:
    return described(metavar, help, None, "--output", "-o")


ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file, as `fit` writes it.")
]
ModelOutput = Annotated[Path, output_option("MODEL", "The model file to write.")]
JsonOption = Annotated[bool, switch("--json", "Put the summary on standard output, as JSON.")]
_TEXT = "The text column; repeat it to join several."
TrainingText = Annotated[Several, described("COL", _TEXT)]
TrainingLabel = Annotated[list[str], described("COL", "A label column; repeat it for several.")]
TextOption = Annotated[Several, described("COL", f"{_TEXT} Default: the model's.")]
LabelOption = Annotated[Several, described("COL", "A label column. Default: the model's.")]


@dataclass(frozen=True)
class _WhichLLM(Options):
    llm: str = option(
        "none",
        "`none`, `local`, `local:HF_ID_OR_DIR`, `vllm:MODEL`, `openai:MODEL` or "
        "`langchain:PROVIDER:MODEL`.",
        "SPEC",
        panel="LLM",
    )


def with_fit_options(command: Command) -> Command:
    """Add the flags of `FitOptions`. The command's `fit_options` gets those given, as typed."""
    return with_flags(command, [FitOptions], "fit_options", dict)


def with_llm_options(command: Command) -> Command:
    """Add the LLM and prompt flags. The command's `parameters` gets those given, for `load`."""
    groups = [_WhichLLM, LLMOptions, PromptOptions]
    return with_flags(command, groups, "parameters", _load_parameters)


def with_flags(
    command: Command, groups: list[type[Options]], receiver: str, collect: Callable[..., Any]
) -> Command:
    """Put the groups' options in the place of `receiver`, but for the command's own."""
    own = signature(command).parameters
    added = [_parameter(g, name) for g in groups for name in g.declared() if name not in own]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        values = {parameter.name: arguments.pop(parameter.name) for parameter in added}
        given = {name: value for name, value in values.items() if value is not None}
        command(**arguments, **{receiver: collect(given)})

    parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for each in own.values()
        for parameter in (added if each.name == receiver else [each])
    ]
    wrapper.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


def _parameter(group: type[Options], name: str) -> Parameter:
    """Its value is None unless given, so that a model's saved option stands."""
    declared, default = group.declared()[name], getattr(group, name)
    help = declared.help
    if default is not None and declared.kind is not bool:
        help += f" Default: {default}."
    spelling = f"{flag(name)}/{flag('no_' + name)}" if default is True else flag(name)
    metavar = declared.metavar or "|".join(declared.choices)
    kind: Any = declared.kind | None
    annotation = Annotated[kind, described(metavar, help, declared.panel, spelling)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _load_parameters(given: dict[str, Any]) -> dict[str, Any]:
    # A bad value is refused before any slow work.
    checked = vars(LLMOptions.of(given)) | vars(PromptOptions.of(given))
    given = {name: checked.get(name, value) for name, value in given.items()}
    nested = LLMOptions.declared().keys() - {"base_url", "concurrency", "cache_dir"}
    llm_options = {name: given.pop(name) for name in list(given) if name in nested}
    return given | ({"llm_options": llm_options} if llm_options else {})
