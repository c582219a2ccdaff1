"""A comparison's findings, as tables."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shortlist.data.cells import plain
from shortlist.eval import curves, recommending
from shortlist.eval.judged import Judged, pooled
from shortlist.eval.metrics import METRICS, measure, measure_thirds, per_class
from shortlist.eval.running import Experiment, FoldResult
from shortlist.eval.setups import MIN_MAX, SETUP_COLUMNS, Setup
from shortlist.jobs.tables import write_table
from shortlist.pipeline.outcome import FIELDS

OK, OUT_OF_REACH, TOO_LONG = "ok", "coverage out of reach", "does not fit the context"
REPORT = "report.html"
TABLES = {name: f"{name}.csv" for name in ("results", "folds", "classes", "predictions", "curves")}
TABLES["semeval"] = "semeval-scores.csv"
_WITH_DEVIATION = [f"{part}{metric}" for part in ("", "high_", "low_") for metric in METRICS]
_TOO_LONG_NOTE = "Every prompt is longer than the LLM's context window, or than the token limit."


class Comparison:
    """What `compare` found. docs/compare.md describes the columns.

    Attributes
    ----------
    results : a line for each task and set-up, with means over folds.
    folds : the same for each fold.
    classes : a line for each set-up and class.
    predictions : a line for each set-up and test row.
    curves : sets at other levels and by other methods.
    semeval : ST1 and ST2, where the tasks are SemEval's.
    recommendations : for each task, the advice in words and as options.
    """

    def __init__(self, experiment: Experiment, metric: str) -> None:
        self.experiment, self.metric = experiment, metric
        self._findings = found = experiment.run()
        self.calls, self.cached = found.calls, found.cached
        self._measured = {s: folds for s, folds in found.results.items() if not _too_long(folds)}
        self.folds = pd.DataFrame(
            vars(setup) | {"fold": result.fold.number} | self._figures(setup, [result])
            for setup, results in self._measured.items()
            for result in results
        )
        self.recommendations: dict[str, dict[str, str]] = {}
        self.results = self._results()
        self._recommend()

    def judged(self, setup: Setup) -> Judged:
        """A set-up's decisions on all its test rows."""
        return pooled([result.judged for result in self._measured[setup]])

    def class_table(self, setup: Setup) -> pd.DataFrame:
        """Measured on all folds together; a class's rows and promise are means over folds."""
        table, results = per_class(self.judged(setup)), self._measured[setup]
        for name in results[0].classes.columns.difference(table.columns):
            table[name] = pd.concat([r.classes[name] for r in results], axis=1).mean(axis=1)
        return table

    @cached_property
    def classes(self) -> pd.DataFrame:
        tables = [_named(setup, self.class_table(setup)) for setup in self._measured]
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return pd.concat(self._predictions(), ignore_index=True)

    @cached_property
    def curves(self) -> pd.DataFrame:
        return curves.averaged(pd.concat(self._findings.curves), ["split", "scorer"])

    @cached_property
    def semeval(self) -> pd.DataFrame:
        lines = [
            vars(hazard)
            | {
                "task": name,
                "coverage_asked": f"{hazard.coverage_asked}, {product.coverage_asked}",
                "score": np.mean(list(scores.values())),
                "score_std": pd.Series(scores).std(),
            }
            for (name, hazard, product), scores in self._findings.pairs.items()
            if hazard in self._measured and product in self._measured
        ]
        table = pd.DataFrame(lines, columns=[*SETUP_COLUMNS, "score", "score_std"])
        return table.sort_values("task", kind="stable", ignore_index=True)

    def basis(self) -> str:
        """How the figures were measured, in words."""
        folds, rows = self.experiment.folds, len(self.experiment.study.rows.usable())
        ways = []
        for kind, count in Counter(fold.kind for fold in folds).items():
            tested = len({row for fold in folds if fold.kind == kind for row in fold.test.tolist()})
            way = {
                "folds": f"in {count} folds, as mean ± deviation" if count > 1 else "in one fold",
                "date": "from the newest fifth",
                "thesis": "with two splits (training/validation/calibration/test)",
            }[kind]
            ways.append(f"{tested:,} tested {way}")
        paper = " The paper's rules apply." if self.experiment.as_paper else ""
        return f"{rows:,} labelled rows: {'; '.join(ways)}.{paper}"

    def summary(self) -> dict[str, Any]:
        """As plain JSON values."""
        return plain(
            {
                "metric": self.metric,
                "calls": self.calls,
                "cached": self.cached,
                "recommendations": self.recommendations,
                "results": self.results.to_dict("records"),
                "semeval": self.semeval.to_dict("records"),
            }
        )

    def write(self, folder: str | Path) -> None:
        """Write every table, and report.html."""
        from shortlist.eval.report import write_comparison

        for name, file in TABLES.items():
            if name == "semeval" and self.semeval.empty:
                Path(folder, file).unlink(missing_ok=True)  # of other data
                continue
            with write_table(Path(folder, file)) as writer:
                for table in (
                    self._predictions() if name == "predictions" else [getattr(self, name)]
                ):
                    writer.write(table)
        write_comparison(Path(folder, REPORT), self)

    def _figures(self, setup: Setup, results: list[FoldResult]) -> dict[str, Any]:
        judged, llm = pooled([r.judged for r in results]), self.experiment.llms.get(setup.llm)
        tokens = judged.frame[["prompt_tokens", "reply_tokens"]].sum()
        cost = llm.price(*tokens.tolist()) if llm else 0.0
        weighings = pd.DataFrame([vars(r.weighing) for r in results if r.weighing])
        return {
            "rows": len(judged.frame),
            **measure(judged),
            **measure_thirds(judged),
            "promised_coverage": pd.Series([r.promised for r in results], dtype=float).mean(),
            "cost_per_1000_rows": np.nan if cost is None else 1000 * cost / len(judged.frame),
            "llm_weight": weighings["weight"].mean() if len(weighings) else np.nan,
            "weighing_calls": weighings["questions"].mean() if len(weighings) else 0,
        }

    def _results(self) -> pd.DataFrame:
        lines, folds = [], self.folds.groupby(SETUP_COLUMNS)
        for setup in self._findings.results:
            if setup not in self._measured:
                lines.append(vars(setup) | {"status": TOO_LONG, "note": _TOO_LONG_NOTE})
                continue
            line = vars(setup) | {"status": OK, "note": ""}
            own = folds.get_group(tuple(vars(setup).values()))
            for name, value in self._figures(setup, self._measured[setup]).items():
                if name in _WITH_DEVIATION:
                    line |= {name: own[name].mean(), f"{name}_std": own[name].std()}
                else:
                    line[name] = value
            lines.append(line)
        for setup, cause in self.experiment.out_of_reach().items():
            note = f"Coverage {setup.coverage_asked} is out of reach: {cause}"
            lines.append(vars(setup) | {"status": OUT_OF_REACH, "note": note})
        tasks = list(self.experiment.study.answers)
        splits = [fold.split for fold in self.experiment.folds]
        lines.sort(key=lambda line: (tasks.index(line["task"]), splits.index(line["split"])))
        return pd.DataFrame(lines).astype({"rows": "Int64"})

    def _recommend(self) -> None:
        """Set-ups are paired within a kind of split. The first kind gives the advice."""
        results, metric = self.results, self.metric
        kinds = results["split"].map({fold.split: fold.kind for fold in self.experiment.folds})
        measured, parts, chosen = results[results["status"] == OK], [], []
        for (task, _), lines in measured.groupby(["task", kinds], sort=False):
            setups = [recommending.setup_of(line) for _, line in lines.iterrows()]
            folds = [[result.judged for result in self._measured[setup]] for setup in setups]
            draws = recommending.resample(folds, metric, self.experiment.study.seed)
            best = recommending.best_of(lines, metric)
            parts.append(recommending.differences(lines[metric], draws, best))
            if task not in self.recommendations:
                line = recommending.cheapest_good_enough(lines.join(parts[-1]), metric)
                self.recommendations[task] = recommending.advice(
                    line, lines.iloc[best], metric, self.experiment.as_paper
                )
                chosen.append(line.name)
        self.results = results.join(pd.concat(parts)).assign(recommended=results.index.isin(chosen))

    def _predictions(self) -> Iterator[pd.DataFrame]:
        texts = self.experiment.study.rows.texts
        for setup, results in self._measured.items():
            frames = [r.judged.frame.assign(fold=r.fold.number) for r in results]
            frame = pd.concat(frames).sort_values("row", ignore_index=True)
            frame["text"], frame["row"] = [texts[row] for row in frame["row"]], frame["row"] + 1
            if not results[0].judged.answers.multi_label:
                for name in ("true",) if setup.decision == MIN_MAX else ("true", "pred"):
                    labels = [row[0] if row else None for row in frame[name]]
                    frame[name] = pd.Series(labels, dtype=object)
            yield _named(setup, frame[["fold", "row", "text", "true", *FIELDS]])


def _named(setup: Setup, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**vars(setup))[[*SETUP_COLUMNS, *table.columns]]


def _too_long(results: list[FoldResult]) -> bool:
    """Whether there were questions, for weighing or about test rows, and none could be sent."""
    weighings = [result.weighing for result in results if result.weighing]
    asked = sum(r.judged.frame["questions"].sum() for r in results)
    refused = sum(r.judged.frame["too_long"].sum() for r in results)
    asked += sum(weighing.questions for weighing in weighings)
    refused += sum(weighing.failures.get("too_long", 0) for weighing in weighings)
    return 0 < asked == refused
