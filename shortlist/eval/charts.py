"""The report's SVG charts, and its Jinja environment, which escapes every value."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shortlist.eval.metrics import reliability, support_thirds
from shortlist.eval.options import METRICS
from shortlist.eval.predictions import Predictions

_LARGEST_SET_SHOWN = 60
_HISTOGRAM_EPSILONS = (0.01, 0.05, 0.2)
_ACROSS_EPSILON = {
    "coverage": ("Coverage of all true labels", "coverage"),
    "set_jaccard": ("Jaccard index of sets", "Jaccard index"),
    "label_averaged_efficiency": ("Label-averaged efficiency", "share of labels in the set"),
    "set_hamming_loss": ("Hamming loss of sets", "Hamming loss"),
}
_TAG_WIDTH, _TAG_HEIGHT = 0.09, 0.06  # as shares of the axes


def figure(value: Any, pattern: str = ".3f") -> str:
    return "–" if pd.isna(value) else format(value, pattern)


TEMPLATES = Environment(
    loader=PackageLoader("shortlist.eval"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["figure"] = figure
TEMPLATES.filters["percent"] = lambda value: figure(value, ".1%")
TEMPLATES.filters["whole"] = lambda value: figure(value, ",.0f")
TEMPLATES.tests["known"] = pd.notna


class Series(NamedTuple):
    name: str  # "" keeps it out of the legend
    x: Any
    y: Any
    colour: int | None = 0  # its place in the palette; None is grey
    style: str = "line"  # or "dashed", "dots" or "bars"
    tags: Sequence[object] = ()  # written beside the dots


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False

    def share(self, value: float) -> float:
        low, high, at = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return (at - low) / (high - low)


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


def chart(title: str, x_label: str, y_label: str, series: list[Series], log: str = "") -> Markup:
    """`log` names the logarithmic axes: "x", "y" or "xy". Bars stand at 0, 1, 2 and so on."""
    points = [_drawable(one, log) for one in series]
    xs, ys = ([point[axis] for own in points for point in own] for axis in (0, 1))
    x, y = _axis(xs, "x" in log), _axis(ys, "y" in log)
    if series and series[0].style == "bars":
        x, y = Axis(-0.5, max(xs) + 0.5, range(0, max(xs) + 1, 1 + max(xs) // 16)), _axis([0, *ys])
    placed = [[(x.share(a), y.share(b), tag) for a, b, tag in own] for own in points]
    tags = _gathered([point for own in placed for point in own if point[2]])
    words = {"title": title, "x_label": x_label, "y_label": y_label}
    shapes = {"x": x, "y": y, "series": series, "points": placed, "tags": tags}
    return Markup(TEMPLATES.get_template("chart.svg").render(words | shapes))


def _drawable(series: Series, log: str) -> list[tuple[Any, ...]]:
    return [
        (x, y, str(series.tags[place]) if series.tags else "")
        for place, (x, y) in enumerate(zip(series.x, series.y, strict=True))
        if np.isfinite([x, y]).all() and (x > 0 or "x" not in log) and (y > 0 or "y" not in log)
    ]


def _gathered(tags: list[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """Tags that would overlap become one, which lists them from the top down."""
    groups: list[tuple[float, float, str]] = []
    for x, y, tag in sorted(tags, key=lambda point: -point[1]):
        for place, (left, top, text) in enumerate(groups):
            if abs(x - left) < _TAG_WIDTH and top - y < _TAG_HEIGHT:
                groups[place] = max(x, left), top, f"{text}, {tag}"
                break
        else:
            groups.append((x, y, tag))
    return groups


def _axis(values: Sequence[float], log: bool = False) -> Axis:
    low, high = min(values, default=1), max(values, default=1)
    if log:
        high = max(high, 2 * low)
        powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
        steps = (1, 2, 5) if high / low <= 150 else (1, 3) if high / low <= 3_000 else (1,)
        ticks = [step * 10.0**power for power in powers for step in steps]
        low = max(tick for tick in ticks if tick <= low * 1.000001)
        high = min(tick for tick in ticks if tick >= high / 1.000001)
        return Axis(low, high, [tick for tick in ticks if low <= tick <= high], log)
    if high - low < 0.01:
        low, high = max(0, low - 0.005), high + 0.005
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6.001)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return Axis(first * step, last * step, [n * step for n in range(first, last + 1)])
