"""Which scorer, strategy and LLM to use, and what it will cost."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from shortlist.classifier import ShortlistClassifier
from shortlist.errors import ShortlistError, ShortlistWarning, require_choice
from shortlist.eval import paper, setups
from shortlist.eval.comparison import Comparison
from shortlist.eval.metrics import METRICS
from shortlist.eval.running import Experiment
from shortlist.eval.study import Study, listed
from shortlist.model.inputs import seed_of
from shortlist.scorers.base import Progress, no_progress
from shortlist.scorers.memo import shared_memo

_CROSSED = {
    "scorer": "scorers",
    "llm": "llms",
    "strategy": "strategies",
    "template": "templates",
    "decision": "decisions",
    "coverage": "coverages",
}
_BILL = ["calls", "cached", "prompt_tokens", "reply_tokens", "cost"]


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

    `parameters` go to every `ShortlistClassifier`. With `output`, that folder gets the tables, the
    report and the fold models, from which a later call resumes. With `dry_run` no LLM is asked,
    and the result is a DataFrame of the most that each set-up could take.
    """
    require_choice("metric", metric, METRICS)
    if as_paper := preset is not None:
        require_choice("preset", preset, paper.PRESETS)
    template = _template((paper.PARAMETERS if as_paper else {}) | parameters)
    study, opened = Study.of(X, y, template), setups.named_llms(listed(llms), template)
    if not opened and (listed(strategies) or listed(templates) or listed(decisions)):
        warnings.warn(
            "No LLM is named, so only scorers are compared, and no strategy, template or decision. "
            "Name one, such as --llm local.",
            ShortlistWarning,
            stacklevel=2,
        )
    experiment = Experiment(
        study=study,
        folds=study.folds(listed(splits), folds, stratify, dates, sample),
        scorers=setups.named_scorers(
            listed(scorers) or (paper.SCORERS if as_paper else setups.DEFAULT_SCORERS)
        ),
        requests=study.requests(coverages),
        llms=opened,
        askings=setups.askings(
            list(opened),
            listed(strategies) or (paper.STRATEGIES if as_paper else [template.strategy]),
            listed(templates),
            listed(decisions) or (paper.DECISIONS if as_paper else [template.decision]),
            template.multi_label,
        ),
        as_paper=as_paper,
        folder=None if output is None else _models_folder(Path(output)),
        progress=progress,
    )
    with shared_memo():
        if dry_run:
            names = setups.SETUP_COLUMNS[1:]
            bills = pd.DataFrame(experiment.estimates(), columns=names + _BILL)
            return bills.groupby(names, sort=False, as_index=False).sum(min_count=1)
        comparison = Comparison(experiment, metric)
    if output is not None:
        comparison.write(Path(output))
    return comparison


def _template(parameters: dict[str, Any]) -> ShortlistClassifier:
    for name in parameters:
        if name in _CROSSED:
            raise ShortlistError(f"compare takes {_CROSSED[name]}=[...], not {name}=.")
        require_choice("parameter", name, ShortlistClassifier().get_params())
    template = ShortlistClassifier(**parameters)
    return template.set_params(random_state=seed_of(template.random_state))


def _models_folder(output: Path) -> Path:
    try:
        (output / "models").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ShortlistError(
            f"Cannot make the folder {output}: {error.strerror}. Name a folder that you can "
            "write to."
        ) from None
    return output / "models"
