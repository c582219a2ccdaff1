"""A comparison's findings, as tables."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shortlist.data.cells import plain
from shortlist.eval import curves
from shortlist.eval.experiment import Experiment
from shortlist.eval.metrics import METRICS, measure, measure_thirds, per_class
from shortlist.eval.predictions import Predictions, pooled
from shortlist.eval.recommending import Recommendation, advice, cheapest, differences
from shortlist.eval.report import Page, write_report
from shortlist.eval.setups import MIN_MAX, NO_LLM, Setup
from shortlist.evidence import Evidence
from shortlist.jobs.tables import write_table
from shortlist.pipeline.outcome import FIELDS

REPORT = "report.html"
TABLES = {name: f"{name}.csv" for name in ("results", "folds", "classes", "predictions", "curves")}
TABLES["semeval"] = "semeval-scores.csv"
_WITH_DEVIATION = [f"{part}{metric}" for part in ("", "high_", "low_") for metric in METRICS]
_TOO_LONG = "Every prompt is longer than the LLM's context window, or than the token limit."


class Comparison:
    """What `compare` found: `recommendations` by task, and the tables of docs/compare.md.

    `results` has a line for each task and set-up. `folds`, `classes` and `predictions` have one for
    each of a set-up's folds, classes and test rows. `curves` has sets at other levels and by other
    methods, and `semeval` has ST1 and ST2 where the tasks are SemEval's.
    """

    def __init__(self, experiment: Experiment, metric: str) -> None:
        self.experiment, self.metric = experiment, metric
        self._measured = measured = experiment.run()
        self.calls, self.cached = measured.calls, measured.cached
        self._found = {s: f for s, f in measured.predictions.items() if not self._too_long(s)}
        self.folds = pd.DataFrame(
            setup._asdict() | {"fold": fold} | self._figures(setup, [fold])
            for setup, folds in self._found.items()
            for fold in folds
        )
        self.curves = curves.averaged(pd.concat(measured.curves))
        self.recommendations: dict[str, Recommendation] = {}
        self.results = self._recommend(self._results())

    @cached_property
    def classes(self) -> pd.DataFrame:
        tables = [_named(setup, per_class(self._pooled(setup))) for setup in self._found]
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return pd.concat(self._predictions(), ignore_index=True)

    @cached_property
    def semeval(self) -> pd.DataFrame:
        lines = []
        for (name, first, second), folds in self._measured.semeval.items():
            if first in self._found and second in self._found:
                levels, scores = (
                    f"{first.coverage_asked}, {second.coverage_asked}",
                    pd.Series(folds),
                )
                setup = first._replace(task=name, coverage_asked=levels)
                lines.append([*setup, scores.mean(), scores.std()])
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
        paper = " The paper's rules apply." if self.experiment.as_paper else ""
        return f"{rows:,} labelled rows: {'; '.join(ways)}. Repeats are tested once.{paper}"

    def summary(self) -> dict[str, Any]:
        """As plain JSON values."""
        facts = {n: getattr(self, n) for n in ("metric", "calls", "cached", "recommendations")}
        return plain(
            facts | {n: getattr(self, n).to_dict("records") for n in ("results", "semeval")}
        )

    def write(self, folder: str | PathLike[str]) -> None:
        """Write every table, and report.html."""
        for name, file in TABLES.items():
            if name == "semeval" and self.semeval.empty:
                Path(folder, file).unlink(missing_ok=True)  # of other data
                continue
            with write_table(Path(folder, file)) as writer:
                for part in self._predictions() if name == "predictions" else [getattr(self, name)]:
                    writer.write(part)
        pages = [self._page(task) for task in self.recommendations]
        semeval = [line | {"name": str(Setup.of(line))} for line in self.semeval.to_dict("records")]
        more = {"semeval": semeval, "metric": self.metric, "recommendations": self.recommendations}
        write_report(Path(folder, REPORT), "Comparison", self.basis(), pages, **more)

    def _pooled(self, setup: Setup) -> Predictions:
        return pooled(list(self._found[setup].values()))

    def _too_long(self, setup: Setup) -> bool:
        """Whether there were questions, for weighing or about test rows, and none could be sent."""
        frames = [own.frame for own in self._measured.predictions[setup].values()]
        counts = [(frame["questions"].sum(), frame["too_long"].sum()) for frame in frames]
        weighings = self._measured.weighings[setup].values()
        counts += [(each.questions, each.failures.get("too_long", 0)) for each in weighings]
        asked, refused = np.sum(counts, axis=0)
        return 0 < asked == refused

    def _figures(self, setup: Setup, folds: list[int]) -> dict[str, float]:
        found, llm = (
            pooled([self._found[setup][f] for f in folds]),
            self.experiment.llms.get(setup.llm),
        )
        tokens = found.frame[["prompt_tokens", "reply_tokens"]].sum().tolist()
        cost = llm.price(*tokens) if llm else 0.0
        weighings = [each for f, each in self._measured.weighings[setup].items() if f in folds]
        figures = measure(found) | measure_thirds(found)
        return figures | {
            "cost_per_1000_rows": np.nan if cost is None else 1000 * cost / len(found.frame),
            "llm_weight": float(np.mean([each.weight for each in weighings] or np.nan)),
            "weighing_calls": float(np.mean([each.questions for each in weighings] or 0)),
        }

    def _results(self) -> pd.DataFrame:
        tried, by_setup = self.experiment, self.folds.groupby(list(Setup._fields))
        lines: dict[Setup, dict[str, Any]] = {}
        for setup, folds in self._measured.predictions.items():
            lines[setup] = {"status": "does not fit the context", "note": _TOO_LONG}
            if setup in self._found:
                own = by_setup.get_group(tuple(setup))[_WITH_DEVIATION]
                lines[setup] = {"status": "ok", "note": ""} | self._figures(setup, list(folds))
                lines[setup] |= {**own.mean(), **own.std().add_suffix("_std")}
        for (task, split, level), scorer, use in product(
            tried.obstacles, tried.scorers, tried.uses
        ):
            note = f"Coverage {level} is out of reach: {tried.obstacles[task, split, level]}"
            setup = Setup(task, split, scorer, str(level), *use[4:])
            lines[setup] = {"status": "coverage out of reach", "note": note}
        tasks, splits = list(tried.labels), [fold.split for fold in tried.folds]
        order = sorted(lines, key=lambda s: (tasks.index(s.task), splits.index(s.split)))
        return pd.DataFrame(s._asdict() | lines[s] for s in order).astype({"rows": "Int64"})

    def _recommend(self, results: pd.DataFrame) -> pd.DataFrame:
        """Set-ups are paired within a kind of split. The first kind gives the advice."""
        tried, metric, gaps, chosen = self.experiment, self.metric, [], []
        kinds = results["split"].map({fold.split: fold.kind for fold in tried.folds})
        for (task, _), lines in results[results["note"] == ""].groupby(["task", kinds], sort=False):
            folds = [list(self._found[Setup.of(line)].values()) for _, line in lines.iterrows()]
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
        for setup, folds in self._found.items():
            frames = [own.frame.assign(fold=fold) for fold, own in folds.items()]
            frame = pd.concat(frames).sort_values("row", ignore_index=True)
            frame["text"], frame["row"] = [texts[row] for row in frame["row"]], frame["row"] + 1
            if not self.experiment.options.multi_label:
                for name in ("true",) if setup.decision == MIN_MAX else ("true", "pred"):
                    frame[name] = pd.Series(
                        [r[0] if r else None for r in frame[name]], dtype=object
                    )
            yield _named(setup, frame[["fold", "row", "text", "true", *FIELDS]])

    def _page(self, task: str) -> Page:
        lines, tried = self.results[self.results["task"] == task], self.experiment
        setups = dict(enumerate((Setup.of(line) for _, line in lines.iterrows()), 1))
        lines = lines.assign(number=list(setups), name=[str(s) for s in setups.values()])
        chosen, first = lines[lines["recommended"]].iloc[0].to_dict(), tried.folds[0]
        training, schema = tried.dataset.take(first.training), tried.schemas[task]
        y = schema.target(training.labels[task]).y
        asked = {n: s for n, s in setups.items() if s.llm != NO_LLM and s in self._found}
        return Page(
            name=task,
            found=self._pooled(Setup.of(chosen)),
            measured=chosen,
            curves=self.curves,
            with_llm={f"{n}. {setup}": self._pooled(setup) for n, setup in asked.items()},
            texts=tried.dataset.texts,
            evidence=Evidence.fit(training.texts, y, len(schema.classes)),
            evidence_classes=schema.classes,
            held_out=first.test,
            results=lines,
        )


def _named(setup: Setup, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**setup._asdict())[[*Setup._fields, *table.columns]]
