"""The arguments that commands share, and the flags that derive from the declared options."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from shortlist.errors import ShortlistError, flag
from shortlist.llm.options import LLMOptions
from shortlist.options import EncoderOptions, FitOptions, Options, PromptOptions, option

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
VerboseOption = Annotated[bool, switch("--verbose", "Add the statistics to the summary.")]
JsonOption = Annotated[bool, switch("--json", "Put the summary on standard output, as JSON.")]
OverwriteOption = Annotated[
    bool, switch("--overwrite", "Replace the output even if it is edited or not Shortlist's.")
]
_TEXT = "The text column; repeat it for several."
TrainingText = Annotated[Several, described("COL", _TEXT)]
TrainingLabel = Annotated[list[str], described("COL", "A label column; repeat it for several.")]
TextOption = Annotated[Several, described("COL", f"{_TEXT} Default: the model's.")]
CorrectionsOption = Annotated[
    Several, described("FILE", "An output with filled `L_checked` cells (repeatable).")
]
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


@dataclass(frozen=True)
class _Reading(Options):
    encoding: str | None = option(
        None, "The table's encoding, such as cp1250. Default: detected.", "NAME", panel="Input"
    )
    no_header: bool = option(
        False, "The first row is data; name the columns 1, 2 and so on.", kind=bool, panel="Input"
    )


def reads_tables(*names: str) -> Callable[[Command], Command]:
    """Add `--encoding` and `--no-header`, for the paths in the parameters with these `names`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(reading: _Reading, **arguments: Any) -> None:
            from shortlist.jobs.tables import Source

            for name in filter(arguments.get, names):
                arguments[name] = Source(arguments[name], reading.encoding, not reading.no_header)
            command(**arguments)

        own = [
            *signature(command).parameters.values(),
            Parameter("reading", Parameter.KEYWORD_ONLY),
        ]
        wrapper.__signature__ = Signature(own)  # type: ignore[attr-defined]
        return with_flags(wrapper, [_Reading], "reading", _Reading.of)

    return decorate


def with_fit_options(command: Command) -> Command:
    """Add the flags of `FitOptions`. The command's `fit_options` gets those given, as typed."""
    return with_flags(command, [FitOptions], "fit_options", dict)


def with_encoder_options(command: Command) -> Command:
    return with_flags(command, [EncoderOptions], "encoder_options", dict)


def with_llm_options(command: Command, without: Sequence[str] = ()) -> Command:
    """Add the LLM and prompt flags. The command's `parameters` gets those given, for `load`."""
    groups = [_WhichLLM, LLMOptions, PromptOptions, EncoderOptions]
    return with_flags(command, groups, "parameters", _load_parameters, without)


def with_flags(
    command: Command,
    groups: list[type[Options]],
    receiver: str,
    collect: Callable[..., Any],
    without: Sequence[str] = (),
) -> Command:
    """Put the groups' options in the place of `receiver`, but for the command's own."""
    own = signature(command).parameters
    skipped = {*own, *without}
    added = [_parameter(g, name) for g in groups for name in g.declared() if name not in skipped]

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


def task_names(label: list[str], fit_options: dict[str, Any]) -> list[str]:
    from shortlist.data.labels import MULTI_LABEL_TASK

    return [MULTI_LABEL_TASK] if fit_options.get("multi_label") else label


def fit_parameters(fit_options: dict[str, Any], tasks: Sequence[str]) -> dict[str, Any]:
    """The fit options that the user typed, as the values that `FitOptions` takes."""
    from shortlist.jobs.class_lists import read_class_list
    from shortlist.jobs.inputs import read_descriptions

    readers: dict[str, Callable[[Any], Any]] = {
        "task": lambda values: by_task("--task", values, tasks),
        "coverage": lambda values: coverage_levels(values, tasks, FitOptions.coverage),
        "classes": lambda values: {
            task: read_class_list(source) for task, source in class_files(values, tasks).items()
        },
        "descriptions": lambda source: read_descriptions(source, tasks),
    }
    return {n: readers[n](value) if n in readers else value for n, value in fit_options.items()}


def class_files(values: Sequence[str] | None, tasks: Sequence[str]) -> dict[str, str]:
    """Each task's class list. A multi-label task takes it whatever column is named."""
    if values and len(values) == 1 and os.path.exists(values[0]):  # its name may hold a '='
        return dict.fromkeys(tasks, values[0])
    if values and len(values) == 1 and list(tasks) == task_names([], {"multi_label": True}):
        return {tasks[0]: values[0].split("=", 1)[-1]}
    return by_task("--classes", values, tasks)


def listed_columns(values: Sequence[str]) -> list[str]:
    """The label columns that `--classes COL=FILE` names."""
    return [value.split("=")[0] for value in values if "=" in value and not os.path.exists(value)]


def by_task(option: str, values: Sequence[str] | None, tasks: Sequence[str]) -> dict[str, str]:
    """Values of the form `COL=VALUE` go to that task, and a bare one to all the others."""
    from shortlist.jobs.tables.header import fold

    spelling, given = {fold(task): task for task in tasks}, dict[str | None, str]()
    for value in values or ():
        splits = [(value[:at], value[at + 1 :]) for at, c in enumerate(value) if c == "="]
        named = [(spelling[fold(name)], rest) for name, rest in splits if fold(name) in spelling]
        if splits and not named:
            raise ShortlistError(
                f"{option} {value!r} names no task. Before the '=', put one of: "
                f"{', '.join(map(repr, tasks))}."
            )
        key, rest = named[0] if named else (None, value)
        if given.setdefault(key, rest) != rest:
            raise ShortlistError(
                f"{option} is given twice, as {given[key]!r} and {rest!r}. Write COL=VALUE for "
                "each task."
            )
    return {t: given.get(t, given.get(None, "")) for t in tasks if t in given or None in given}


def coverage_levels(
    values: Sequence[str] | None, tasks: Sequence[str], usual: Any
) -> dict[str, Any]:
    """A level for each task. `usual` stands where none is given: one for all, or one a task."""
    levels = usual if isinstance(usual, dict) else dict.fromkeys(tasks, usual)
    for task, value in by_task("--coverage", values, tasks).items():
        word = value.strip().lower()
        try:
            levels[task] = {"auto": "auto", "none": None}[word] if word.isalpha() else float(word)
        except (KeyError, ValueError):
            raise ShortlistError(
                f"--coverage takes auto, none or a number such as 0.9, not {value!r}."
            ) from None
    return levels
