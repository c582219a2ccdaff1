"""Every set-up on every fold, with one fit for each fold and scorer."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from shortlist.classifier import ShortlistClassifier
from shortlist.eval import curves, paper
from shortlist.eval.evaluating import class_table
from shortlist.eval.fitting import FoldModel
from shortlist.eval.judged import Judged, judge
from shortlist.eval.semeval import PAIRS, pair_scores
from shortlist.eval.setups import MIN_MAX, NO_LLM, Asking, Setup, level_name
from shortlist.eval.splits import Fold
from shortlist.eval.study import Study
from shortlist.llm.client import LLM
from shortlist.model.coverage import Request
from shortlist.pipeline.estimate import estimate
from shortlist.pipeline.run import Run
from shortlist.pipeline.weighing import Weighing
from shortlist.scorers.base import Progress


@dataclass(frozen=True)
class FoldResult:
    fold: Fold
    judged: Judged
    classes: pd.DataFrame
    promised: float | None
    weighing: Weighing | None


@dataclass
class Findings:
    results: dict[Setup, list[FoldResult]] = field(default_factory=lambda: defaultdict(list))
    # A SemEval score's name and its hazard's and product's set-ups -> the score in each fold.
    pairs: dict[tuple[str, Setup, Setup], dict[int, float]] = field(default_factory=dict)
    curves: list[pd.DataFrame] = field(default_factory=list)
    calls: int = 0
    cached: int = 0


@dataclass(frozen=True)
class Experiment:
    study: Study
    folds: list[Fold]
    scorers: dict[str, Any]
    requests: dict[str, list[Request]]
    llms: dict[str, LLM]
    askings: list[Asking]
    as_paper: bool
    folder: Path | None
    progress: Progress

    def out_of_reach(self) -> dict[Setup, str]:
        """The set-ups whose coverage cannot be had, each with the cause."""
        return {
            asking.setup(task, split, scorer, request): cause
            for (task, request, split), cause in self._obstacles.items()
            if cause
            for scorer in self.scorers
            for asking in self.askings
        }

    def run(self) -> Findings:
        findings = Findings()
        with ExitStack() as stack:
            # One session an LLM, so that a budget holds for the whole comparison.
            sessions = {name: stack.enter_context(llm.session()) for name, llm in self.llms.items()}
            for fold, scorer, model, step in self._models():
                for requests in self._coverages(model, fold):
                    for asking in self.askings:
                        run = self._open(model.clf, asking)
                        if session := sessions.get(asking.llm):
                            run.session, run.usage = session, session.usage
                        setups = {
                            task: asking.setup(task, fold.split, scorer, request)
                            for task, request in requests.items()
                        }
                        self._measure(findings, run, fold, setups, step)
                traced = curves.trace(
                    model.clf.model_,
                    model.calibration,
                    self.study.rows,
                    fold.test,
                    self.study.answers,
                )
                findings.curves.append(traced.assign(split=fold.split, scorer=scorer))
        findings.calls = sum(session.usage.calls for session in sessions.values())
        findings.cached = sum(session.usage.cached for session in sessions.values())
        return findings

    def estimates(self) -> Iterator[dict[str, Any]]:
        """The most that each use of an LLM on each fold could take. Nothing is sent."""
        for fold, scorer, model, _ in self._models() if self.llms else ():
            texts = self.study.rows.take(fold.test).texts
            for requests in self._coverages(model, fold):
                levels = map(level_name, requests.values())
                for asking in self.askings[1:]:
                    with self._open(model.clf, asking, offline=True) as run:
                        bill = estimate(run, [texts])
                    yield {
                        "split": fold.split,
                        "scorer": scorer,
                        "coverage_asked": ", ".join(dict.fromkeys(levels)),
                        **vars(asking),
                        **{key: bill[key][1] for key in ("calls", "prompt_tokens", "reply_tokens")},
                        "cached": bill["cached"],
                        "cost": bill["cost"][1] if bill["cost"] else float("nan"),
                    }

    def _models(self) -> Iterator[tuple[Fold, str, FoldModel, str]]:
        models = [(fold, scorer) for fold in self.folds for scorer in self.scorers]
        for number, (fold, scorer) in enumerate(models, 1):
            step = f"Model {number} of {len(models)} ({scorer})"

            def progress(part: str, done: int, total: int, step: str = step) -> None:
                self.progress(f"{step}: {part}", done, total)

            model = FoldModel(self.study, fold, self.scorers[scorer], self.folder, progress)
            yield fold, scorer, model, step

    @cached_property
    def _obstacles(self) -> dict[tuple[str, Request, str], str]:
        return {
            (task, request, split): self.study.obstacle(
                task, request, [fold for fold in self.folds if fold.split == split]
            )
            for split in dict.fromkeys(fold.split for fold in self.folds)
            for task, requests in self.requests.items()
            for request in requests
        }

    def _coverages(self, model: FoldModel, fold: Fold) -> Iterator[dict[str, Request]]:
        """Set each task's next coverage in turn. `auto` stands in where none is in reach.

        A task with fewer coverages than another stays at its last, whose replies are on record.
        """
        possible = {
            task: [r for r in requests if not self._obstacles[task, r, fold.split]] or ["auto"]
            for task, requests in self.requests.items()
        }
        for turn in range(max(map(len, possible.values()))):
            requests = {task: own[min(turn, len(own) - 1)] for task, own in possible.items()}
            model.set_coverage(requests)
            yield requests

    def _open(self, clf: ShortlistClassifier, asking: Asking, offline: bool = False) -> Run:
        clf.set_params(llm=self.llms.get(asking.llm))
        return clf.run(progress=self.progress, offline=offline, **asking.settings())

    def _measure(
        self, findings: Findings, run: Run, fold: Fold, setups: dict[str, Setup], step: str
    ) -> None:
        study, some = self.study, next(iter(setups.values()))
        step += "" if some.llm == NO_LLM else f": {some.llm}, {some.strategy}, {some.decision}"
        judged = judge(run, study.rows, fold.test, study.answers, self.progress, step)
        judged = {task: own for task, own in judged.items() if len(own.frame)}
        if self.as_paper and run.llm:
            judged = {task: own.with_failures_wrong() for task, own in judged.items()}
        _record(findings, run, fold, setups, judged)
        if self.as_paper and not run.llm:
            judged = {
                task.name: paper.by_min_max(run.model, number, study.rows, judged[task.name])
                for number, task in enumerate(run.model.tasks)
                if task.name in judged
            }
            setups = {task: replace(setup, decision=MIN_MAX) for task, setup in setups.items()}
            _record(findings, run, fold, setups, judged)


def _record(
    findings: Findings, run: Run, fold: Fold, setups: dict[str, Setup], judged: dict[str, Judged]
) -> None:
    for task in run.model.tasks:
        if task.name not in judged:
            continue
        own, results = judged[task.name], findings.results[setups[task.name]]
        if not results or results[-1].fold is not fold:
            promised = task.calibration.coverage if task.calibration else None
            classes = class_table(run.model, task, own)
            results.append(
                FoldResult(fold, own, classes, promised, run.plan.weighings.get(task.name))
            )
    for name, score in pair_scores(judged).items():
        hazard, product = (setups[task] for task in PAIRS[name])
        findings.pairs.setdefault((name, hazard, product), {})[fold.number] = score
