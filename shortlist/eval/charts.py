"""Small SVG charts that need no script, and stand in a page or in a file of their own."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from markupsafe import Markup

from shortlist.eval.rendering import render

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
GREY = "#8a8f98"
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 52, 384, 34, 234
_LEGEND_TOP, _LEGEND_LINE, _CHARACTER_WIDTH, _LONGEST_NAME = 290, 17, 6.8, 52
_TAG_WIDTH, _TAG_HEIGHT = 30, 12


@dataclass(frozen=True)
class Series:
    name: str  # "" keeps it out of the legend
    x: Iterable[float]
    y: Iterable[float]
    colour: str = COLOURS[0]
    style: str = "line"  # or "dashed" or "dots"
    tags: Sequence[object] = ()  # written beside the dots


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float
    ticks: list[float]
    log: bool = False

    def place(self, value: float) -> float:
        low, high, at = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return round(self.start + (self.end - self.start) * (at - low) / (high - low), 1)

    def marks(self) -> list[tuple[float, str]]:
        return [(self.place(tick), f"{round(tick, 9):,.9g}") for tick in self.ticks]


def xy_chart(
    title: str, x_label: str, y_label: str, series: Sequence[Series], log: str = ""
) -> Markup:
    """`log` names the logarithmic axes: "x", "y" or "xy"."""
    points = [list(_drawable(one, log)) for one in series]
    everything = [point for own in points for point in own]
    x = _axis([point[0] for point in everything], _LEFT, _RIGHT, "x" in log)
    y = _axis([point[1] for point in everything], _BOTTOM, _TOP, "y" in log)
    placed = [[(x.place(a), y.place(b), tag) for a, b, tag in own] for own in points]
    lines = [
        vars(one) | {"points": list(dict.fromkeys(point[:2] for point in own))}
        for one, own in zip(series, placed, strict=True)
    ]
    tags = _gathered([point for own in placed for point in own if point[2]])
    return _chart(title, x_label, y_label, x.marks(), y, series, lines=lines, tags=tags)


def bar_chart(
    title: str, x_label: str, y_label: str, groups: Mapping[str, Sequence[float]]
) -> Markup:
    """Side by side, each group's bars at 0, 1, 2 and so on."""
    count = max(map(len, groups.values()))
    y = _axis([0, *(value for values in groups.values() for value in values)], _BOTTOM, _TOP)
    slot = (_RIGHT - _LEFT) / count
    width = 0.8 * slot / len(groups)
    series = [
        Series(name, (), values, colour, "dots")
        for (name, values), colour in zip(groups.items(), cycle(COLOURS))
    ]
    bars = [
        {
            "x": round(_LEFT + slot * (at + 0.1) + place * width, 1),
            "y": min(y.place(value), _BOTTOM - 1),  # the smallest share still shows
            "width": round(width, 1),
            "colour": one.colour,
            "note": f"{one.name}: {value:.3g}",
        }
        for place, one in enumerate(series)
        for at, value in enumerate(one.y)
        if value > 0
    ]
    marks = [(_LEFT + slot * (at + 0.5), str(at)) for at in range(0, count, 1 + count // 16)]
    return _chart(title, x_label, y_label, marks, y, series, bars=bars)


def _drawable(series: Series, log: str) -> Iterator[tuple[float, float, str]]:
    for place, (x, y) in enumerate(zip(series.x, series.y, strict=True)):
        if np.isfinite([x, y]).all() and (x > 0 or "x" not in log) and (y > 0 or "y" not in log):
            yield x, y, str(series.tags[place]) if len(series.tags) else ""


def _gathered(tags: list[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """Tags that would overlap become one, which lists them from the top down."""
    groups: list[tuple[float, float, str]] = []
    for x, y, tag in sorted(tags, key=lambda point: point[1]):
        for place, (left, top, text) in enumerate(groups):
            if abs(x - left) < _TAG_WIDTH and y - top < _TAG_HEIGHT:
                groups[place] = max(x, left), top, f"{text}, {tag}"
                break
        else:
            groups.append((x, y, tag))
    return groups


def _axis(values: Sequence[float], start: float, end: float, log: bool = False) -> _Axis:
    low, high = min(values, default=1), max(values, default=1)
    if log:
        high = max(high, 2 * low)
        powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
        steps = (1, 2, 5) if high / low <= 150 else (1, 3) if high / low <= 3_000 else (1,)
        ticks = [step * 10.0**power for power in powers for step in steps]
        low = max(tick for tick in ticks if tick <= low * 1.000001)
        high = min(tick for tick in ticks if tick >= high / 1.000001)
        return _Axis(low, high, start, end, [t for t in ticks if low <= t <= high], log)
    if high - low < 0.01:
        low, high = max(0, low - 0.005), high + 0.005
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6.001)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return _Axis(first * step, last * step, start, end, [n * step for n in range(first, last + 1)])


def _chart(
    title: str,
    x_label: str,
    y_label: str,
    x_marks: list[tuple[float, str]],
    y: _Axis,
    series: Sequence[Series],
    **shapes: Any,
) -> Markup:
    legend: list[dict[str, Any]] = []
    left, top = 8.0, _LEGEND_TOP
    for one in series:
        if not one.name:
            continue
        name = one.name if len(one.name) <= _LONGEST_NAME else one.name[: _LONGEST_NAME - 1] + "…"
        width = 36 + _CHARACTER_WIDTH * len(name)
        if legend and left + width > _WIDTH:
            left, top = 8.0, top + _LEGEND_LINE
        legend.append(vars(one) | {"name": name, "left": round(left), "top": top})
        left += width
    return render(
        "chart.svg",
        title=title,
        x_label=x_label,
        y_label=y_label,
        x_marks=x_marks,
        y_marks=y.marks(),
        legend=legend,
        width=_WIDTH,
        height=top + 10 if legend else _LEGEND_TOP - 12,
        box={"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
        **shapes,
    )
