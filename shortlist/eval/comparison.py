"""Which scorer, strategy and LLM to use, and what it will cost."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shortlist.data.cells import plain
from shortlist.errors import ShortlistError, ShortlistWarning, option_name, require_choice
from shortlist.eval import curves, metrics
from shortlist.eval.experiment import Experiment
from shortlist.eval.options import METRICS, MIN_MAX, NO_LLM, PLURALS, CompareOptions, Setup
from shortlist.eval.predictions import Predictions, pooled, predict
from shortlist.eval.recommending import Recommendation, advice, cheapest, differences
from shortlist.eval.report import Page, write_report
from shortlist.evidence import Evidence
from shortlist.files import atomic_path
from shortlist.jobs import outputs
from shortlist.jobs.tables import write_table
from shortlist.llm.batches import collected
from shortlist.pipeline.parameters import PARAMETERS
from shortlist.pipeline.result import FIELDS
from shortlist.scorers.base import Progress, no_progress

REPORT = "report.html"
_MANIFEST = "tables.manifest.json"
TABLES = {name: f"{name}.csv" for name in ("results", "folds", "classes", "predictions", "curves")}
TABLES["semeval"] = "semeval-scores.csv"
_WITH_DEVIATION = [f"{part}{metric}" for part in ("", "high_", "low_") for metric in METRICS]
_TOO_LONG = "Every prompt is longer than the LLM's context window, or than the token limit."
_PAPER = {"conformal": "lac", "shots": "random", "shot_order": "first", "max_classes": None}
_PAPER |= {"reply": "free", "ask": "all", "decision": "llm"}


def compare(
    X: Any,
    y: Any,
    *,
    output: str | PathLike[str] | None = None,
    dry_run: bool = False,
    progress: Progress = no_progress,
    before_writing: Callable[[], None] = lambda: None,
    **options: Any,
) -> Any:
    """Cross the choices on the same folds, and give a `Comparison`.

    `scorers`, `llms`, `strategies`, `templates`, `decisions`, `coverages` and `splits` are crossed.
    The other options are `folds`, `sample`, `stratify`, `dates`, `metric`, `preset`, and those of
    `ShortlistClassifier`. With `output`, that folder gets the tables, the report and the fold
    models, from which a later call resumes. With `dry_run` no LLM is asked, and the result is a
    DataFrame of the most that each set-up could take.
    """
    own = {PLURALS.get(name, name): name for name in CompareOptions.declared()}
    for name in options:
        if name in PLURALS:
            raise ShortlistError(f"compare takes {PLURALS[name]}=[...], not {name}=.")
        require_choice("parameter", name, [*own, *PARAMETERS])
    if options.get("conformal") == "cross":
        raise ShortlistError(
            "A comparison holds out its own calibration rows, so it cannot use "
            f"{option_name('conformal', 'cross')}. Choose another method."
        )
    choices = CompareOptions(**{own[name]: options.pop(name) for name in own.keys() & options})
    idle, paper = choices.strategy or choices.template or choices.decision, choices.preset
    scorers = choices.scorer or (["bow-svm"] if paper else ["hybrid", "lexical", "bow-svm"])
    strategies = choices.strategy or (["all", "limit", "conf"] if paper else None)
    choices = replace(choices, scorer=scorers, strategy=strategies)
    folder = None if output is None else Path(output, "models")
    experiment = Experiment(X, y, choices, _PAPER | options if paper else options, folder)
    if idle and not experiment.llms:
        message = "No LLM is named, so only scorers are compared, and no strategy, template or "
        message += f"decision. Name one, such as {option_name('llm', 'local')}."
        warnings.warn(message, ShortlistWarning, stacklevel=2)
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"Cannot make the folder {output}: {error.strerror}."
        raise ShortlistError(f"{cause} Name a folder that you can write to.") from None
    if dry_run:
        return experiment.estimate(progress)
    comparison = Comparison(experiment, progress)
    if output is not None:
        before_writing()
        comparison.write(output)
    return comparison


def check_folder(folder: Path, inputs: outputs.Inputs, overwrite: bool) -> None:
    """Raise if writing a comparison here would destroy anything but an earlier one."""
    kinds = dict.fromkeys(TABLES.values(), outputs.COMPARISON)
    kinds |= {REPORT: outputs.REPORT, _MANIFEST: outputs.MANIFEST}
    for name, kind in kinds.items():
        outputs.check_output(folder / name, kind, inputs, overwrite, folder / _MANIFEST)


class Comparison:
    """What `compare` found: `recommendations` by task, and the tables of docs/compare.md.

    `results` has a line for each task and set-up. `folds`, `classes` and `predictions` have one for
    each of a set-up's folds, classes and test rows. `curves` has sets at other levels and by other
    methods, and `semeval` has ST1 and ST2 where the tasks are SemEval's.
    """

    def __init__(self, experiment: Experiment, progress: Progress = no_progress) -> None:
        self.experiment, self.metric = experiment, experiment.choices.metric
        # The inner keys are the folds' numbers.
        self._tried: dict[Setup, dict[int, Predictions]] = defaultdict(dict)
        self._semeval: dict[tuple[Setup, Setup, str], dict[int, float]] = defaultdict(dict)
        with ExitStack() as stack:
            # One session an LLM, so that a budget holds for the whole comparison.
            sessions = {n: stack.enter_context(llm.session()) for n, llm in experiment.llms.items()}
            rehearse = partial(self._rehearse, sessions, progress)
            stack.enter_context(collected(sessions.values(), rehearse, progress))
            self.curves = curves.averaged(pd.concat(self._run(sessions, progress)))
        self.calls = sum(session.usage.calls for session in sessions.values())
        self.cached = sum(session.usage.cached for session in sessions.values())
        together = {setup: pooled(list(folds.values())) for setup, folds in self._tried.items()}
        self._found = {setup: found for setup, found in together.items() if not found.too_long}
        self.folds = pd.DataFrame(
            setup._asdict() | {"fold": fold} | self._figures(setup, found)
            for setup in self._found
            for fold, found in self._tried[setup].items()
        )
        self.recommendations: dict[str, Recommendation] = {}
        self.results = self._recommend(self._results())

    @cached_property
    def classes(self) -> pd.DataFrame:
        tables = [_named(setup, metrics.per_class(own)) for setup, own in self._found.items()]
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return pd.concat(self._predictions(), ignore_index=True)

    @cached_property
    def semeval(self) -> pd.DataFrame:
        lines = []
        for (first, second, name), folds in self._semeval.items():
            if first in self._found and second in self._found:
                levels = f"{first.coverage_asked}, {second.coverage_asked}"
                setup = first._replace(task=name, coverage_asked=levels)
                lines.append([*setup, *pd.Series(folds).agg(["mean", "std"])])
        table = pd.DataFrame(lines, columns=[*Setup._fields, "score", "score_std"])
        return table.sort_values("task", kind="stable", ignore_index=True)

    def basis(self) -> str:
        """How the figures were measured, in words."""
        folds, rows, ways = self.experiment.folds, len(self.experiment.dataset.usable()), []
        for kind, count in Counter(fold.kind for fold in folds).items():
            tested = len({row for fold in folds if fold.kind == kind for row in fold.test.tolist()})
            way = {
                "folds": f"in {count} folds, as mean ± deviation" if count > 1 else "in one fold",
                "date": "from the newest fifth",
                "thesis": "with two splits (training/validation/calibration/test)",
            }[kind]
            ways.append(f"{tested:,} tested {way}")
        paper = " The paper's rules apply." if self.experiment.choices.preset else ""
        return f"{rows:,} labelled rows: {'; '.join(ways)}. Repeats are tested once.{paper}"

    def summary(self) -> dict[str, Any]:
        """As plain JSON values."""
        tables = {name: getattr(self, name).to_dict("records") for name in ("results", "semeval")}
        facts = {"metric": self.metric, "calls": self.calls, "cached": self.cached}
        return plain(facts | {"recommendations": self.recommendations} | tables)

    def write(self, folder: str | PathLike[str]) -> None:
        """Write every table, and report.html."""
        for name, file in TABLES.items():
            if name == "semeval" and self.semeval.empty:
                Path(folder, file).unlink(missing_ok=True)  # of other data
                continue
            with write_table(Path(folder, file)) as writer:
                for part in self._predictions() if name == "predictions" else [getattr(self, name)]:
                    writer.write(part)
        written = [path for file in TABLES.values() if (path := Path(folder, file)).exists()]
        with atomic_path(Path(folder, _MANIFEST)) as draft:
            draft.write_text(outputs.manifest_text(outputs.COMPARISON, written), encoding="utf-8")
        pages = [self._page(task) for task in self.recommendations]
        semeval = [line | {"name": str(Setup.of(line))} for line in self.semeval.to_dict("records")]
        more = {"semeval": semeval, "metric": self.metric, "recommendations": self.recommendations}
        write_report(Path(folder, REPORT), "Comparison", self.basis(), pages, **more)

    def _rehearse(self, sessions: dict[str, Any], progress: Progress) -> None:
        experiment = self.experiment
        for fold, setups, pipeline, shown in experiment.pipelines(progress):
            if pipeline.llm and pipeline.llm.options.batched:
                with pipeline.start(shown, sessions[setups[0].llm]) as run:
                    predict(run, experiment.dataset, fold.test, experiment.labels, shown)

    def _run(self, sessions: dict[str, Any], progress: Progress) -> list[pd.DataFrame]:
        """Record every set-up's predictions, and give each model's curves."""
        dataset, labels, traced = self.experiment.dataset, self.experiment.labels, {}
        for fold, setups, pipeline, shown in self.experiment.pipelines(progress):
            by_task, model, scorer = {s.task: s for s in setups}, pipeline.model, setups[0].scorer
            with pipeline.start(shown, sessions.get(setups[0].llm)) as run:
                found = predict(run, dataset, fold.test, labels, shown)
            if self.experiment.choices.preset and pipeline.llm:
                found = {task: own.with_failures_wrong() for task, own in found.items()}
            self._record(fold.number, by_task, found)
            if self.experiment.choices.preset and not pipeline.llm:
                for number, task in enumerate(labels):
                    by_task[task] = by_task[task]._replace(decision=MIN_MAX)
                    if task in found:
                        found[task] = found[task].by_min_max(model, number, dataset.texts)
                self._record(fold.number, by_task, found)
            if (key := (fold.split, fold.number, scorer)) not in traced:
                lines = curves.trace(model, dataset, fold.test, labels)
                traced[key] = lines.assign(split=fold.split, scorer=scorer)
        return list(traced.values())

    def _record(self, fold: int, setups: dict[str, Setup], found: dict[str, Predictions]) -> None:
        for task, own in found.items():
            self._tried[setups[task]].setdefault(fold, own)
        for name, score in metrics.semeval_scores(found).items():
            hazard, product = metrics.SEMEVAL_PAIRS[name]
            self._semeval[setups[hazard], setups[product], name][fold] = score

    def _figures(self, setup: Setup, found: Predictions) -> dict[str, float]:
        tokens = found.frame[["prompt_tokens", "reply_tokens"]].sum().tolist()
        cost = 0.0 if setup.llm == NO_LLM else self.experiment.llms[setup.llm].price(*tokens)
        figures: dict[str, Any] = metrics.measure(found) | metrics.measure_thirds(found)
        figures["cost_per_1000_rows"] = np.nan if cost is None else 1000 * cost / len(found.frame)
        figures["llm_weight"] = np.mean([each.weight for each in found.weighings] or [np.nan])
        figures["weighing_calls"] = np.mean([each.questions for each in found.weighings] or [0])
        return figures

    def _results(self) -> pd.DataFrame:
        tried, by_setup = self.experiment, self.folds.groupby(list(Setup._fields))
        lines: dict[Setup, dict[str, Any]] = {}
        for setup in self._tried:
            lines[setup] = {"status": "does not fit the context", "note": _TOO_LONG}
            if found := self._found.get(setup):
                own = by_setup.get_group(tuple(setup))[_WITH_DEVIATION]
                lines[setup] = {"status": "ok", "note": ""} | self._figures(setup, found)
                lines[setup] |= {**own.mean(), **own.std().add_suffix("_std")}
        for (task, split, level), cause in tried.obstacles.items():
            for scorer, use in product(tried.scorers, tried.uses):
                setup = Setup(task, split, scorer, str(level), *use)
                note = f"Coverage {level} is out of reach: {cause}"
                lines[setup] = {"status": "coverage out of reach", "note": note}
        tasks, splits = list(tried.labels), [fold.split for fold in tried.folds]
        order = sorted(lines, key=lambda s: (tasks.index(s.task), splits.index(s.split)))
        return pd.DataFrame(s._asdict() | lines[s] for s in order).astype({"rows": "Int64"})

    def _recommend(self, results: pd.DataFrame) -> pd.DataFrame:
        """Set-ups are paired within a kind of split. The first kind gives the advice."""
        tried, metric, gaps, chosen = self.experiment, self.metric, [], []
        kinds = results["split"].map({fold.split: fold.kind for fold in tried.folds})
        for (task, _), lines in results[results["note"] == ""].groupby(["task", kinds], sort=False):
            folds = [list(self._tried[Setup.of(line)].values()) for _, line in lines.iterrows()]
            usable = lines["decision"] != MIN_MAX  # `classify` has no such rule
            best = int(np.argmax(lines[metric].where(usable, -1)))
            gaps.append(differences(lines[metric], best, folds, tried.options.random_state))
            if task not in self.recommendations:
                good = lines.join(gaps[-1])[usable & (gaps[-1]["difference_high"] >= 0)]
                line = cheapest(good, metric)
                self.recommendations[task] = advice(line, lines.iloc[best], metric, tried)
                chosen.append(line.name)
        return results.join(pd.concat(gaps)).assign(recommended=results.index.isin(chosen))

    def _predictions(self) -> Iterator[pd.DataFrame]:
        texts = self.experiment.dataset.texts
        for setup in self._found:
            frames = [own.frame.assign(fold=fold) for fold, own in self._tried[setup].items()]
            frame = pd.concat(frames).sort_values("row", ignore_index=True)
            frame["text"], frame["row"] = [texts[row] for row in frame["row"]], frame["row"] + 1
            if not self.experiment.options.multi_label:
                for name in ("true",) if setup.decision == MIN_MAX else ("true", "pred"):
                    labels = [row[0] if row else None for row in frame[name]]
                    frame[name] = pd.Series(labels, dtype=object)
            yield _named(setup, frame[["fold", "row", "text", "true", *FIELDS]])

    def _page(self, task: str) -> Page:
        lines, tried = self.results[self.results["task"] == task], self.experiment
        setups = dict(enumerate((Setup.of(line) for _, line in lines.iterrows()), 1))
        lines = lines.assign(number=list(setups), name=[str(s) for s in setups.values()])
        chosen, first = lines[lines["recommended"]].iloc[0].to_dict(), tried.folds[0]
        training, schema = tried.dataset.take(first.training), tried.schemas[task]
        y = schema.numbers(training.labels[task])
        asked = {n: s for n, s in setups.items() if s.llm != NO_LLM and s in self._found}
        with_llm = {f"{number}. {setup}": self._found[setup] for number, setup in asked.items()}
        evidence = Evidence.fit(training.texts, y, len(schema.classes))
        shown = self._found[Setup.of(chosen)], chosen, self.curves, with_llm
        return Page(task, *shown, tried.dataset.texts, evidence, first.test, lines)


def _named(setup: Setup, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**setup._asdict())[[*Setup._fields, *table.columns]]
