"""Every set-up on every fold, with one fit for each fold and scorer."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shortlist import __version__
from shortlist.classifier import ShortlistClassifier, load
from shortlist.errors import ShortlistError
from shortlist.eval import curves
from shortlist.eval.metrics import SEMEVAL_PAIRS, semeval_scores
from shortlist.eval.predictions import Predictions, TrueLabels, predict
from shortlist.eval.setups import MIN_MAX, Setup
from shortlist.eval.splits import Fold
from shortlist.llm.client import LLM
from shortlist.model.calibrating import calibrate
from shortlist.model.coverage import Request, obstacle
from shortlist.model.inputs import promise_of
from shortlist.model.model import Model, batches
from shortlist.model.model import Rows as Dataset
from shortlist.model.schema import Schema
from shortlist.options import FitOptions, PromptOptions
from shortlist.pipeline.estimate import estimate
from shortlist.pipeline.memory import Memory
from shortlist.pipeline.run import Run
from shortlist.pipeline.weighing import Weighing
from shortlist.scorers.base import Progress

_FIT_VERSION = 2  # raise it when the same rows and options come to give another model


@dataclass
class Measurements:
    """What a run of the experiment gives. The inner keys are the folds' numbers."""

    predictions: dict[Setup, dict[int, Predictions]]
    weighings: dict[Setup, dict[int, Weighing]]
    semeval: dict[tuple[str, Setup, Setup], dict[int, float]]  # by name, hazard and product
    curves: list[pd.DataFrame] = field(default_factory=list)
    calls: int = 0
    cached: int = 0

    def add(self, fold: Fold, setups: dict[str, Setup], found: dict[str, Predictions]) -> None:
        for task, own in found.items():
            self.predictions[setups[task]].setdefault(fold.number, own)
        for name, score in semeval_scores(found).items():
            hazard, product = (setups[task] for task in SEMEVAL_PAIRS[name])
            self.semeval[name, hazard, product][fold.number] = score


@dataclass(frozen=True)
class Experiment:
    dataset: Dataset  # each class in one spelling, so that the folds agree on it
    schemas: dict[str, Schema]
    labels: dict[str, TrueLabels]
    options: FitOptions
    folds: list[Fold]
    scorers: dict[str, Any]
    coverages: dict[str, list[Request]]
    llms: dict[str, LLM]
    uses: dict[Setup, PromptOptions]
    as_paper: bool
    folder: Path | None  # keeps the fold models for the next run
    progress: Progress

    def run(self) -> Measurements:
        measured = Measurements(defaultdict(dict), defaultdict(dict), defaultdict(dict))
        with ExitStack() as stack:
            # One session an LLM, so that a budget holds for the whole comparison.
            sessions = {name: stack.enter_context(llm.session()) for name, llm in self.llms.items()}
            for fold, scorer, model, step in self._models():
                for setups, use, calibrated in self._pipelines(fold, scorer, model):
                    run = Run(
                        calibrated,
                        self.uses[use],
                        self.llms.get(use.llm),
                        Memory(),
                        progress=self.progress,
                    )
                    if session := sessions.get(use.llm):
                        run.session, run.usage = session, session.usage
                    name = step + (
                        f": {use.llm}, {use.strategy}, {use.decision}" if session else ""
                    )
                    found = predict(run, self.dataset, fold.test, self.labels, self.progress, name)
                    for task, weighing in run.plan.weighings.items():
                        measured.weighings[setups[task]][fold.number] = weighing
                    if self.as_paper and session:
                        found = {task: _failures_wrong(own) for task, own in found.items()}
                    measured.add(fold, setups, found)
                    if self.as_paper and not session:
                        setups = {t: s._replace(decision=MIN_MAX) for t, s in setups.items()}
                        found = {t: self._by_min_max(model, t, own) for t, own in found.items()}
                        measured.add(fold, setups, found)
                traced = curves.trace(calibrated, self.dataset, fold.test, self.labels)
                measured.curves.append(traced.assign(split=fold.split, scorer=scorer))
        measured.calls = sum(session.usage.calls for session in sessions.values())
        measured.cached = sum(session.usage.cached for session in sessions.values())
        return measured

    def estimate(self) -> pd.DataFrame:
        """The most that each use of an LLM could take, over all folds. Nothing is sent."""
        lines, amounts = [], ["prompt_tokens", "reply_tokens", "cost"]
        for fold, scorer, model, _ in self._models() if self.llms else ():
            for setups, use, calibrated in self._pipelines(fold, scorer, model):
                if use.llm in self.llms:
                    with Run(
                        calibrated, self.uses[use], self.llms[use.llm], Memory(), offline=True
                    ) as run:
                        bill: Any = estimate(run, [self.dataset.take(fold.test).texts])
                    levels = ", ".join(dict.fromkeys(s.coverage_asked for s in setups.values()))
                    most = [bill[key][1] if bill[key] else np.nan for key in amounts]
                    line = [fold.split, scorer, levels, *use[4:], bill["calls"][1], bill["cached"]]
                    lines.append(line + most)
        names = list(Setup._fields[1:])
        bills = pd.DataFrame(lines, columns=[*names, "calls", "cached", *amounts])
        return bills.groupby(names, sort=False, as_index=False).sum(min_count=1)

    @cached_property
    def obstacles(self) -> dict[tuple[str, str, Request], str]:
        """For a task, a split and a coverage that some fold of it cannot have, the cause."""
        causes: dict[tuple[str, str, Request], str] = {}
        method = self.options.guarantee if self.options.multi_label else self.options.conformal
        for fold in self.folds:
            for task, column in self.dataset.take(fold.training).labels.items():
                y = self.schemas[task].target(column).y
                if y.ndim == 1 and len(np.unique(y[y >= 0])) < 2:
                    raise ShortlistError(
                        f"Once test and calibration rows are held out, {task!r} has fewer than 2 "
                        "classes left to train on. Label more rows of its rarer classes."
                    )
                held = sum(self.labels[task].rows[row] is not None for row in fold.calibration)
                for level in (level for level in self.coverages[task] if isinstance(level, float)):
                    if cause := obstacle(level, y, held, method, self.options.delta):
                        causes.setdefault((task, fold.split, level), cause)
        return causes

    def _models(self) -> Iterator[tuple[Fold, str, Model, str]]:
        _ = self.obstacles  # before any slow work
        models = [(fold, scorer) for fold in self.folds for scorer in self.scorers]
        for number, (fold, scorer) in enumerate(models, 1):
            step = f"Model {number} of {len(models)} ({scorer})"
            yield fold, scorer, self._fitted(fold, self.scorers[scorer], step), step

    def _fitted(self, fold: Fold, scorer: Any, step: str) -> Model:
        """Without sets. A scorer object is never kept, as nothing tells when it changes."""
        rows, path = self.dataset.take(fold.training), None
        options = replace(self.options, scorer=scorer, coverage=None, conformal="lac", delta=None)
        if self.folder and isinstance(scorer, str):
            place = re.sub(r"\W+", "-", f"{fold.split} {fold.number} {scorer}")[:120]
            path = self.folder / f"{place}.{_fingerprint(rows, options)}.model"
            with suppress(ShortlistError):  # missing, damaged, or made with another encoder
                return load(path).model_
            for stale in self.folder.glob(f"{place}.{'[0-9a-f]' * 16}.model"):
                stale.unlink(missing_ok=True)
        y = (
            pd.Series(*rows.labels.values(), dtype=object)
            if options.multi_label
            else pd.DataFrame(rows.labels, dtype=object)
        )
        clf = ShortlistClassifier(**vars(options)).fit(
            rows.texts, y, progress=lambda part, *done: self.progress(f"{step}: {part}", *done)
        )
        if path:
            clf.save(path)
        return clf.model_

    def _pipelines(
        self, fold: Fold, scorer: str, model: Model
    ) -> Iterator[tuple[dict[str, Setup], Setup, Model]]:
        """Each task's next coverage in turn, with every use. `auto` stands in if none is in reach.

        A task with fewer coverages than another stays at its last, whose replies are on record.
        """
        possible = {
            task: [c for c in levels if (task, fold.split, c) not in self.obstacles] or ["auto"]
            for task, levels in self.coverages.items()
        }
        held, options = self.dataset.take(fold.calibration), self.options
        for turn in range(max(map(len, possible.values()))):
            levels = {task: own[min(turn, len(own) - 1)] for task, own in possible.items()}
            model = calibrate(
                model,
                held,
                promise_of(
                    list(levels),
                    levels,
                    options.conformal,
                    options.guarantee,
                    options.delta,
                    options.multi_label,
                ),
            )
            for use in self.uses:
                setups = {
                    t: Setup(t, fold.split, scorer, str(c or "none"), *use[4:])
                    for t, c in levels.items()
                }
                yield setups, use, model

    def _by_min_max(self, model: Model, task: str, found: Predictions) -> Predictions:
        """The paper's rule: predict each class whose score is in the upper half of its row's range.

        The scores are a classical or naive scorer's `margins`, and any other's probabilities.
        """
        scorer, number, labels = model.scorer.scorer, list(self.labels).index(task), []
        values, trained = model.tasks[number].classes.values, model.scorer.trained[number]
        margins = getattr(scorer, "margins", lambda texts: scorer.score(texts).probabilities)
        for texts in batches([self.dataset.texts[row] for row in found.frame["row"]]):
            scores = margins(texts)[number]
            above = scores > (scores.min(axis=1) + scores.max(axis=1))[:, None] / 2
            labels += [[values[c] for c in np.flatnonzero(trained)[row]] for row in above]
        return found.predicting(labels)


def _failures_wrong(found: Predictions) -> Predictions:
    pairs = zip(found.frame["pred"], found.frame["failure"], strict=True)
    return found.predicting([[] if failure else labels for labels, failure in pairs])


def _fingerprint(rows: Dataset, options: FitOptions) -> str:
    """A hash of all that a fit depends on, with the files of an encoder in a folder."""
    source = Path(options.scorer.partition(":")[2])
    files = sorted(source.rglob("*")) if source.name and source.is_dir() else []
    weights = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    parts = __version__, _FIT_VERSION, options, weights, rows.texts, rows.labels
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
