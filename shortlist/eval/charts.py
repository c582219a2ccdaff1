"""Small SVG charts that need no script, and the Jinja environment, which escapes every value."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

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
