"""Which scorer, strategy and LLM to use, and what it will cost."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from shortlist.classifier import ShortlistClassifier
from shortlist.data.labels import indicator_names
from shortlist.data.texts import duplicate_groups
from shortlist.errors import ShortlistError, ShortlistWarning, option_name, require_choice
from shortlist.eval.comparison import Comparison
from shortlist.eval.experiment import Experiment
from shortlist.eval.metrics import METRICS
from shortlist.eval.predictions import TrueLabels
from shortlist.eval.setups import listed, llm_uses, named, open_llms
from shortlist.eval.splits import make_folds
from shortlist.model import inputs
from shortlist.model.coverage import coverage_requests, for_each_task
from shortlist.model.schema import find_schemas
from shortlist.options import FitOptions, PromptOptions
from shortlist.prompting.render import PromptTemplate
from shortlist.retrievers.strategies import STRATEGIES
from shortlist.scorers import make_scorer
from shortlist.scorers.base import Progress, no_progress
from shortlist.scorers.memo import shared_memo

_SCORERS = ("hybrid", "lexical", "bow-svm")
_PAPER = {"conformal": "lac", "shots": "random", "shot_order": "first", "max_classes": None}
_PAPER |= {"reply": "free", "ask": "all", "decision": "llm"}


def compare(
    X: Any,
    y: Any,
    *,
    scorers: Any = (),
    llms: Any = (),
    strategies: Any = (),
    templates: Any = (),
    decisions: Any = (),
    coverages: Any = "auto",
    splits: Any = (),
    folds: int = 5,
    stratify: Any = None,
    dates: Any = None,
    sample: int | None = None,
    preset: str | None = None,
    metric: str = "macro_f1",
    output: str | PathLike[str] | None = None,
    dry_run: bool = False,
    progress: Progress = no_progress,
    **parameters: Any,
) -> Any:
    """Cross the choices on the same folds, and give a `Comparison`.

    `parameters` are those of `ShortlistClassifier`. With `output`, that folder gets the tables, the
    report and the fold models, from which a later call resumes. With `dry_run` no LLM is asked,
    and the result is a DataFrame of the most that each set-up could take.
    """
    require_choice(option_name("metric"), metric, METRICS)
    parameters = _checked(parameters, preset)
    options, opened = FitOptions.of(parameters), open_llms(llms, parameters)
    options = replace(options, random_state=inputs.seed_of(options.random_state))
    if not opened and (listed(strategies) or listed(templates) or listed(decisions)):
        message = "No LLM is named, so only scorers are compared, and no strategy, template or "
        message += f"decision. Name one, such as {option_name('llm', 'local')}."
        warnings.warn(message, ShortlistWarning, stacklevel=2)
    scorers = listed(scorers) or (["bow-svm"] if preset else list(_SCORERS))
    strategies = listed(strategies) or (["all", "limit", "conf"] if preset else [])
    for scorer in scorers:  # a wrong name or file is refused before any slow work
        make_scorer(scorer)
    for strategy in strategies:
        require_choice(option_name("strategy"), strategy, STRATEGIES)
    for template in listed(templates):
        PromptTemplate(template, options.multi_label)

    dataset = inputs.labelled_rows(X, y, options.multi_label)
    inputs.refuse_mixed_up(X, dataset, options.multi_label)
    usable = dataset.usable()
    schemas, _ = find_schemas(
        dataset.take(usable),
        dataset.take([]),
        subjects=options.task,
        descriptions=options.descriptions,
        multi_label=options.multi_label,
        columns=indicator_names(y) if options.multi_label else None,
        none_label=options.none_label,
    )
    blanked = {
        task: [c if text else None for text, c in zip(dataset.texts, column, strict=True)]
        for task, column in dataset.labels.items()
    }
    labels = {s.name: TrueLabels.of(replace(dataset, labels=blanked), s) for s in schemas}
    spelt = {
        task: [r if own.multi_label else r and r[0] for r in own.rows]
        for task, own in labels.items()
    }
    dataset = replace(dataset, labels=spelt)

    kinds = listed(splits) or ["folds" if dates is None else "date"]
    kinds += ["thesis"] if options.multi_label and dates is None and not listed(splits) else []
    strata, groups = _strata(stratify, labels, len(dataset)), duplicate_groups(dataset.texts)
    dates = None if dates is None else inputs.row_dates(dates, dataset)
    made = make_folds(usable, groups, dates, strata, kinds, folds, sample, options.random_state)
    levels = for_each_task(option_name("coverage"), coverages, list(labels), "auto")
    experiment = Experiment(
        dataset=dataset,
        schemas={schema.name: schema for schema in schemas},
        labels=labels,
        options=options,
        folds=list(made),
        scorers=named(scorers),
        coverages={
            task: [coverage_requests(level, [task])[0] for level in listed(own) or ["auto"]]
            for task, own in zip(labels, levels, strict=True)
        },
        llms=opened,
        uses=llm_uses(PromptOptions.of(parameters), list(opened), strategies, templates, decisions),
        as_paper=preset is not None,
        folder=None if output is None else _models_folder(Path(output)),
        progress=progress,
    )
    with shared_memo():
        if dry_run:
            return experiment.estimate()
        comparison = Comparison(experiment, metric)
    if output is not None:
        comparison.write(output)
    return comparison


def _checked(given: dict[str, Any], preset: str | None) -> dict[str, Any]:
    """All of the estimator's parameters."""
    defaults = ShortlistClassifier().get_params()
    for name in given:
        if name in ("scorer", "llm", "strategy", "template", "decision", "coverage"):
            raise ShortlistError(f"compare takes {name.replace('gy', 'gie')}s=[...], not {name}=.")
        require_choice("parameter", name, defaults)
    if given.get("conformal") == "cross":
        raise ShortlistError(
            "A comparison holds out its own calibration rows, so it cannot use "
            f"{option_name('conformal', 'cross')}. Choose another method."
        )
    if preset is not None:
        require_choice(option_name("preset"), preset, ["paper"])
    return defaults | (_PAPER if preset else {}) | given


def _strata(stratify: Any, labels: dict[str, TrueLabels], rows: int) -> list[Any]:
    if stratify is None:
        stratify = min(labels, key=lambda task: len(labels[task].classes))
    if isinstance(stratify, str):
        require_choice("label column to stratify on", stratify, labels)
        return labels[stratify].rows
    if len(strata := list(stratify)) != rows:
        raise ShortlistError(f"There are {rows} texts and {len(strata)} strata.")
    return strata


def _models_folder(output: Path) -> Path:
    try:
        (output / "models").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"Cannot make the folder {output}: {error.strerror}."
        raise ShortlistError(f"{cause} Name a folder that you can write to.") from None
    return output / "models"
