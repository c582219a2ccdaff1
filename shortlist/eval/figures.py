"""The charts of a report, each from a table."""

import numpy as np
import pandas as pd
from markupsafe import Markup

from shortlist.eval.charts import Series, chart
from shortlist.eval.metrics import METRICS, reliability, support_thirds
from shortlist.eval.predictions import Predictions

_LARGEST_SET_SHOWN = 60
_HISTOGRAM_EPSILONS = (0.01, 0.05, 0.2)
_ACROSS_EPSILON = {
    "coverage": ("Coverage of all true labels", "coverage"),
    "set_jaccard": ("Jaccard index of sets", "Jaccard index"),
    "label_averaged_efficiency": ("Label-averaged efficiency", "share of labels in the set"),
    "set_hamming_loss": ("Hamming loss of sets", "Hamming loss"),
}


def against_tokens(results: pd.DataFrame, metric: str) -> Markup:
    """`results` has a column `number`, by which the dots are tagged."""
    names = (results["strategy"] + ", " + results["llm"]).where(results["strategy"] != "", "no LLM")
    series = [
        Series(name, lines["tokens_per_row"], lines[metric], colour, "dots", list(lines["number"]))
        for colour, (name, lines) in enumerate(results.groupby(names, sort=False))
    ]
    name = METRICS[metric]
    return chart(f"{name[0].upper()}{name[1:]} against tokens", "tokens a row", name, series)


def coverage_against_size(curves: pd.DataFrame) -> Markup:
    shown, series = curves[curves["mean_set_size"].between(0.5, _LARGEST_SET_SHOWN)], []
    for colour, (scorer, own) in enumerate(shown.groupby("scorer", sort=False)):
        for method, lines in own.groupby("method", sort=False):
            x, style = lines["mean_set_size"], "dashed" if method == "top-k" else "line"
            series.append(Series(f"{scorer}, {method}", x, lines["coverage"], colour, style))
    return chart("Coverage against set size", "mean set size", "coverage", series, log="x")


def across_epsilon(curves: pd.DataFrame, by: str) -> dict[str, Markup]:
    """The thesis's figures 4.1 and 4.2, with a line for each value of the column `by`."""
    charts, groups = {}, list(enumerate(curves.groupby(by, sort=False)))
    for column, (title, y_label) in _ACROSS_EPSILON.items():
        series = [Series(name, own["epsilon"], own[column], n) for n, (name, own) in groups]
        if column == "coverage":
            series.append(Series("1 − ε", (0, 0.5), (1, 0.5), None, "dashed"))
        charts[column] = chart(title, "significance level ε", y_label, series)
    return charts


def set_sizes(curves: pd.DataFrame, by: str) -> dict[float, Markup]:
    """The thesis's figure 4.3."""
    charts = {}
    for epsilon in _HISTOGRAM_EPSILONS:
        lines, series = curves[curves["epsilon"] == epsilon], []
        sizes = range(1 + max(np.flatnonzero(shares)[-1] for shares in lines["size_shares"]))
        for colour, line in enumerate(lines.to_dict("records")):
            name = f"{line[by]} (mean {line['mean_set_size']:.2f})"
            series.append(Series(name, sizes, line["size_shares"][sizes], colour, "bars"))
        title = f"Set sizes at ε = {epsilon:g}"
        charts[epsilon] = chart(title, "labels in the set", "share of rows", series)
    return charts


def support_and_calibration(found: Predictions, classes: pd.DataFrame) -> list[Markup]:
    support, bins = found.labels.support, reliability(found)
    ranks = np.argsort(np.argsort(-support, kind="stable")) + 1
    high, low = support_thirds(support).values()
    parts = {"high support": high, "middle": ~high & ~low, "low support": low}
    f1 = classes["f1"].where(classes["support"] > 0).to_numpy()

    def dots(x: np.ndarray, y: np.ndarray) -> list[Series]:
        thirds = enumerate(parts.items())
        return [Series(name, x[own], y[own], n, "dots") for n, (name, own) in thirds if own.any()]

    calibration = [
        Series("perfect", (0, 1), (0, 1), None, "dashed"),
        Series("", bins["confidence"], bins["accuracy"]),
        Series("rows, in ten bins", bins["confidence"], bins["accuracy"], style="dots"),
    ]
    return [
        chart("Class support", "class, commonest first", "rows", dots(ranks, support), "y"),
        chart("F1 against support", "rows of the class", "F1", dots(support, f1), "x"),
        chart("Calibration", "stated confidence", "accuracy", calibration),
    ]
