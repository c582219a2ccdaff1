"""Each option, declared once. The command line, the model file and the checks derive from here.

This module imports no numerical library, so that `--help` is quick.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, Self

from shortlist.errors import ShortlistError, option_name, require_choice

# Takes the option's name as the user spells it, and a value. Gives the value to use, or raises.
Check = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str = ""  # what stands for the value in `--help`; by default, the choices
    kind: Any = str  # the type that the command line reads
    panel: str | None = None  # its group in `--help`
    choices: tuple[str, ...] = ()
    check: Check | None = None
    saved: bool = False  # in the model file, which never names an LLM, a path or a budget
    changes_weight: bool = False  # an LLM must be weighed anew for another value


def option(default: Any, help: str, metavar: str = "", **more: Any) -> Any:
    """A field of an `Options` class."""
    return field(default=default, metadata={"option": Option(help, metavar, **more)})


@dataclass(frozen=True)
class Options:
    """A group of options, checked when it is made. None passes where it is the default."""

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            value = getattr(self, name)
            if value is None and getattr(type(self), name) is None:
                continue
            if declared.choices:
                require_choice(option_name(name), value, declared.choices)
            if declared.check:
                object.__setattr__(self, name, declared.check(option_name(name), value))

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls)}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From those of `values` that belong to this group."""
        return cls(**{name: values[name] for name in cls.declared() if name in values})

    def saved(self) -> dict[str, Any]:
        """What a model file keeps. An object, such as a user's own strategy, stays out."""
        values = {name: getattr(self, name) for name, each in self.declared().items() if each.saved}
        return {n: v for n, v in values.items() if isinstance(v, str | Real | Mapping | None)}


def number(whole: bool = False, zero: bool = False, optional: bool = False) -> Check:
    """A check for a finite number above 0. NumPy's numbers become ones that JSON can hold."""

    def check(name: str, value: Any) -> Any:
        if value is None and optional:
            return None
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not is_number or not 0 <= float(value) < math.inf or (value == 0 and not zero):
            kind, least = "a whole number" if whole else "a number", "of 0 or more"
            raise ShortlistError(
                f"{name} must be {kind} {least if zero else 'above 0'}, not {value!r}."
            )
        return int(value) if whole else float(value)

    return check


count = number(whole=True)


def share(name: str, value: Any, example: str = "0.05") -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ShortlistError(
            f"{name} must be a number above 0 and below 1, such as {example}, not {value!r}."
        )
    return float(value)


def for_each_task(name: str, value: Any, tasks: Sequence[str], default: Any = None) -> list[Any]:
    """An option's value for each task, from one value for all or a mapping from their names."""
    if not isinstance(value, Mapping):
        return [value] * len(tasks)
    given = {str(task): own for task, own in value.items()}
    for task in given.keys() - set(tasks):
        raise ShortlistError(
            f"{option_name(name)} names {task!r}. The label columns are {list(tasks)}."
        )
    return [given.get(task, default) for task in tasks]


@dataclass(frozen=True, kw_only=True)
class EncoderOptions(Options):
    """Where a served encoder runs. No model file keeps these, so each command names them."""

    encoder_url: str | None = option(
        None, "The embeddings server of the scorer hybrid:openai:MODEL.", "URL", panel="Encoder"
    )
    encoder_key_env: str | None = option(
        None, "The environment variable that holds its key.", "NAME", panel="Encoder"
    )


@dataclass(frozen=True)
class FitOptions(EncoderOptions):
    """What `fit` learns, and what the sets promise."""

    scorer: Any = option(
        "hybrid",
        "hybrid, lexical (no downloads), bow-svm, bow-lr, tfidf-svm, tfidf-lr, random, support "
        "or encoder:HF_ID.",
        "NAME",
        saved=True,
    )
    task: str | Mapping[str, str] | None = option(
        None,
        'What prompts call the task: "food hazards", or COL=TEXT (repeatable).',
        "TEXT",
        kind=list[str],
        saved=True,
    )
    classes: Any = option(
        None,
        "All the classes: a table of label, description, synonyms, parent and code, or a name a "
        "line. For one task, COL=FILE (repeatable).",
        "FILE",
        kind=list[str],
    )
    descriptions: Mapping[Any, Any] | None = option(
        None, "A table of label and description, or a JSON object.", "FILE"
    )
    random_state: Any = option(
        0, "Fixes the split and every other random choice.", "N", kind=int, saved=True
    )
    repeats: str = option(
        "near",
        "Which texts count as one. Take exact if new rows will be near copies of these as well.",
        choices=("near", "exact"),
        saved=True,
    )
    coverage: float | str | Mapping[str, float | str | None] | None = option(
        "auto",
        "How often the set holds the true label: auto, none, 0.9, or COL=0.8 (repeatable).",
        "LEVEL",
        kind=list[str],
        panel="Sets",
        saved=True,
    )
    conformal: str = option(
        "balanced",
        "The conformal method.",
        choices=("balanced", "lac", "aps", "raps", "mondrian", "cross"),
        panel="Sets",
        saved=True,
    )
    delta: float | None = option(
        None,
        "Hold the coverage with confidence 1 - delta.",
        "SHARE",
        kind=float,
        check=share,
        panel="Sets",
        saved=True,
    )
    multi_label: bool = option(
        False,
        "The label columns hold 0/1, or one holds names joined by |.",
        kind=bool,
        panel="Multi-label",
        saved=True,
    )
    guarantee: str = option(
        "label",
        "Cover each label, or all of a row's at once.",
        choices=("label", "joint"),
        panel="Multi-label",
        saved=True,
    )
    none_label: Any = option(
        None, "The label for 'none of these'.", "NAME", panel="Multi-label", saved=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multi_label and self.conformal not in ("balanced", "lac"):
            raise ShortlistError(
                f"The conformal method {self.conformal!r} is for single-label tasks. For "
                "multi-label, choose the guarantee: label or joint."
            )
        if not self.multi_label and self.guarantee != "label":
            raise ShortlistError(f"The joint guarantee needs {option_name('multi_label', True)}.")
        if self.delta is not None and self.conformal == "cross":
            raise ShortlistError(
                f"Cross-conformal sets have no bound at a delta. Leave {option_name('delta')} out."
            )

    @property
    def method(self) -> str:
        """How the sets are made: a conformal method or, for multi-label, a guarantee."""
        return self.guarantee if self.multi_label else self.conformal


# `calibrate` can change these without training again.
SET_OPTIONS = ("coverage", "conformal", "delta", "guarantee")


def _of_prompt(default: Any, help: str, metavar: str = "", saved: bool = True, **more: Any) -> Any:
    return option(default, help, metavar, panel="Prompt", saved=saved, changes_weight=True, **more)


@dataclass(frozen=True)
class PromptOptions(Options):
    """What a fitted model asks an LLM, and how it decides."""

    strategy: Any = _of_prompt(
        "auto",
        "What a prompt shows: compact, conf, all, limit, top-k, nearest, or auto, which is "
        "compact for a server's LLM and conf for others.",
        "NAME",
    )
    shots: str = _of_prompt(
        "similar", "Which examples of a class to show.", choices=("similar", "random")
    )
    shot_order: str = _of_prompt(
        "last", "Where the likeliest class stands.", choices=("first", "last")
    )
    top_k: int = _of_prompt(
        5, "The k of the top-k and nearest strategies.", "N", kind=int, check=count
    )
    max_classes: int | None = _of_prompt(
        20,
        "The most classes in a conf prompt.",
        "N",
        kind=int,
        check=number(whole=True, optional=True),
    )
    max_prompt_tokens: int | None = _of_prompt(
        None, "Shorten prompts to this many tokens.", "N", kind=int, check=count
    )
    max_text_chars: int | None = _of_prompt(
        None,
        "Show the best passages of a longer text, and 30% as much of an example. Default: 1000.",
        "N",
        kind=int,
        check=count,
    )
    # A weight depends on the template's text, and not on its path.
    template: str | PathLike[str] | None = option(
        None, "A Jinja template of your own.", "FILE", kind=Path, panel="Prompt"
    )
    reply: str = _of_prompt(
        "constrained",
        "Hold the reply to the classes shown, or leave it free.",
        choices=("constrained", "free"),
        saved=False,
    )
    decision: str = option(
        "fused",
        "Weigh the reply against the scorer, or take it as final.",
        choices=("fused", "llm"),
        panel="Decision",
    )
    ask: str = option(
        "doubtful",
        "Ask where a reply could change the label, or on all rows.",
        choices=("doubtful", "all"),
        panel="Decision",
    )
    only: Any = option(
        None,
        "Ask the LLM about this task alone (repeatable).",
        "TASK",
        kind=list[str],
        check=lambda _, tasks: (tasks,) if isinstance(tasks, str) else tuple(map(str, tasks)),
        panel="Decision",
    )
    top: int | None = option(
        None, "Add the K likeliest labels.", "K", kind=int, check=count, panel="Decision"
    )
    back_off: bool = option(
        False,
        "Add an answer: the label, or else its nearest ancestor that is sure enough.",
        kind=bool,
        panel="Decision",
    )
    max_error: float | None = option(
        None,
        "Bound the error of rows not for review, such as 0.05.",
        "SHARE",
        kind=float,
        check=share,
        panel="Decision",
    )


def _limit(default: float, help: str, metavar: str = "N", kind: type = int) -> Any:
    return option(default, help, metavar, kind=kind, check=number(kind is int), panel="Limits")


@dataclass(frozen=True)
class ServiceLimits(Options):
    """What the HTTP service takes on."""

    max_bytes: int = _limit(4_000_000, "The largest body of a request.")
    max_texts: int = _limit(1_000, "The most texts in a request.")
    max_queue: int = _limit(4_000, "The most texts that wait for the scorer, or for the LLM.")
    max_wait: float = _limit(60, "How long a request waits for the LLM.", "SECONDS", float)


@dataclass(frozen=True)
class TeachOptions(Options):
    """How a model learns from unlabelled texts."""

    questions: int = option(
        500,
        "The most questions to an LLM, those that test it included.",
        "N",
        kind=int,
        check=number(whole=True, zero=True),
    )
