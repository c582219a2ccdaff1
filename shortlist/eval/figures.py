"""The charts of a report, each from a table."""

from itertools import cycle

import numpy as np
import pandas as pd
from markupsafe import Markup

from shortlist.eval.charts import COLOURS, GREY, Series, bar_chart, xy_chart
from shortlist.eval.curves import HISTOGRAM_EPSILONS
from shortlist.eval.judged import Judged
from shortlist.eval.metrics import reliability, support_thirds
from shortlist.eval.setups import NO_LLM

_LARGEST_SET_SHOWN = 60
_ACROSS_EPSILON = {
    "coverage": ("Coverage of all true labels", "coverage"),
    "set_jaccard": ("Jaccard index of sets", "Jaccard index"),
    "label_averaged_efficiency": ("Label-averaged efficiency", "share of labels in the set"),
    "set_hamming_loss": ("Hamming loss of sets", "Hamming loss"),
}


def against_tokens(results: pd.DataFrame, metric: str, name: str) -> Markup:
    """`results` has a column `number`, by which the dots are tagged."""
    groups = results.groupby(["llm", "strategy"], sort=False)
    series = [
        Series(
            "no LLM" if llm == NO_LLM else f"{strategy}, {llm}",
            lines["tokens_per_row"],
            lines[metric],
            colour,
            "dots",
            lines["number"].tolist(),
        )
        for ((llm, strategy), lines), colour in zip(groups, cycle(COLOURS))
    ]
    return xy_chart(f"{name[0].upper()}{name[1:]} against tokens", "tokens a row", name, series)


def coverage_against_size(curves: pd.DataFrame) -> Markup:
    shown = curves[curves["mean_set_size"].between(0.5, _LARGEST_SET_SHOWN)]
    colours = dict(zip(curves["scorer"].unique(), cycle(COLOURS)))
    series = [
        Series(
            f"{scorer}, {method}",
            lines["mean_set_size"],
            lines["coverage"],
            colours[scorer],
            "dashed" if method == "top-k" else "line",
        )
        for (scorer, method), lines in shown.groupby(["scorer", "method"], sort=False)
    ]
    return xy_chart("Coverage against set size", "mean set size", "coverage", series, log="x")


def across_epsilon(curves: pd.DataFrame, by: str) -> dict[str, Markup]:
    """The thesis's figures 4.1 and 4.2, with a line for each value of the column `by`."""
    charts = {}
    for column, (title, y_label) in _ACROSS_EPSILON.items():
        series = [
            Series(str(name), lines["epsilon"], lines[column], colour)
            for (name, lines), colour in zip(curves.groupby(by, sort=False), cycle(COLOURS))
        ]
        if column == "coverage":
            series.append(Series("1 − ε", (0, 0.5), (1, 0.5), GREY, "dashed"))
        charts[column] = xy_chart(title, "significance level ε", y_label, series)
    return charts


def set_sizes(curves: pd.DataFrame, by: str) -> dict[float, Markup]:
    """The thesis's figure 4.3."""
    charts = {}
    for epsilon in HISTOGRAM_EPSILONS:
        lines = curves[curves["epsilon"] == epsilon]
        largest = max(np.flatnonzero(shares)[-1] for shares in lines["size_shares"])
        groups = {
            f"{line[by]} (mean {line['mean_set_size']:.2f})": line["size_shares"][: largest + 1]
            for _, line in lines.iterrows()
        }
        title = f"Set sizes at ε = {epsilon:g}"
        charts[epsilon] = bar_chart(title, "labels in the set", "share of rows", groups)
    return charts


def class_support(judged: Judged, classes: pd.DataFrame) -> list[Markup]:
    support = judged.answers.support
    ranks = np.argsort(np.argsort(-support, kind="stable")) + 1
    thirds = support_thirds(support)
    middle = np.setdiff1d(np.arange(len(support)), np.concatenate(list(thirds.values())))
    parts = {"high support": thirds["high"], "middle": middle, "low support": thirds["low"]}
    tested = classes["f1"].where(classes["support"] > 0).to_numpy()

    def dots(x: np.ndarray, y: np.ndarray) -> list[Series]:
        return [
            Series(name, x[columns], y[columns], colour, "dots")
            for (name, columns), colour in zip(parts.items(), COLOURS, strict=False)
            if len(columns)
        ]

    return [
        xy_chart("Class support", "class, commonest first", "rows", dots(ranks, support), "y"),
        xy_chart("F1 against support", "rows of the class", "F1", dots(support, tested), "x"),
    ]


def calibration(judged: Judged) -> Markup:
    bins = reliability(judged)
    series = [
        Series("perfect", (0, 1), (0, 1), GREY, "dashed"),
        Series("", bins["confidence"], bins["accuracy"]),
        Series("rows, in ten bins", bins["confidence"], bins["accuracy"], style="dots"),
    ]
    return xy_chart("Calibration", "stated confidence", "accuracy", series)
