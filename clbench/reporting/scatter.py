"""A trade-off as a scatter plot, in which no name covers another and no mark hides one on the front."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from clbench.config.views import Measure
from clbench.reporting.charts import BLUE, GREEN, GREY, INK, LINE_PIXELS, ORANGE, legend, wrapped
from clbench.reporting.table import estimate_text
from clbench.results.intervals import Estimate

REFERENCE, UNRANKED = "reference", "not ranked"
_FRONT, _BEHIND = "on the front", "behind it"
_LOOKS = {
    _FRONT: (BLUE, "circle"),
    _BEHIND: (GREY, "circle"),
    REFERENCE: (GREEN, "diamond"),
    UNRANKED: (GREY, "triangle-up"),
}
_HIGHLIGHTED = (ORANGE, "square")
# In pixels.
_LEAST_HEIGHT, _MOST_HEIGHT, _NARROWEST, _PADDING = 320, 1400, 170, 18
_RADIUS, _RING, _GAP = 5, 3, 3
_MOST_RINGS = 8
_LINEAR_BELOW = 0.1


@dataclass(frozen=True)
class Point:
    name: str
    x: Estimate
    y: Estimate
    highlight: str = ""
    """A word for a point that stands out, such as "yours"."""
    aside: str = ""
    """A word for a point that may not be on the front, such as "reference"."""


def front(points: Sequence[Point], x_sign: int, y_sign: int) -> list[Point]:
    """The Pareto front: the points that no other beats on both axes, from the best x to the best y.

    A sign is 1 where higher is better, and -1 where lower is.
    """

    def merit(point: Point) -> tuple[float, float]:
        return x_sign * point.x.mean, y_sign * point.y.mean

    best: list[Point] = []
    for point in sorted((point for point in points if not point.aside), key=merit, reverse=True):
        if not best or merit(point)[1] > merit(best[-1])[1] or merit(point) == merit(best[-1]):
            best.append(point)
    return best


def trade_off(
    points: Sequence[Point], front: Sequence[Point], across: Measure, up: Measure, log_x: bool = False
) -> alt.LayerChart:
    """Plots `points` with a line through those of `front`. `across` and `up` are the measures on the axes.

    `log_x` gives a symmetric log scale, for an x that starts at zero and spans orders of magnitude.
    The names stand in a column at the right, so their places do not depend on the chart's width.
    """
    on_front = set(front)
    frame = pd.DataFrame(
        {
            "name": point.name,
            "label": wrapped(point.name),
            "x": point.x.mean,
            "y": point.y.mean,
            "x_text": estimate_text(point.x, across.decimals),
            "y_text": estimate_text(point.y, up.decimals),
            "role": point.highlight or point.aside or (_FRONT if point in on_front else _BEHIND),
            "front": point in on_front,
        }
        # The later are drawn on top, and are the first to be named.
        for point in sorted(points, key=lambda p: (p in on_front, bool(p.highlight), up.sign * p.y.mean))
    )
    x_range, y_range = _range(frame["x"], across), _range(frame["y"], up)
    frame["room"] = LINE_PIXELS * (frame["label"].str.count("\n") + 1) + _GAP
    must_be_named = frame["front"] | ~frame["role"].isin([_BEHIND, UNRANKED])
    height = int(np.clip(frame["room"][must_be_named].sum(), _LEAST_HEIGHT, _MOST_HEIGHT))
    first_come = frame.assign(must=must_be_named).sort_values(["front", "must"], kind="stable")[::-1]
    named = first_come[first_come["room"].cumsum() <= height].sort_values(["y", "x"], ascending=False)

    x_scale = alt.Scale(domain=x_range, padding=_PADDING, nice=False, zero=False)
    x_axis = alt.Axis(tickCount=5, labelOverlap="greedy", labelSeparation=6)
    spread = np.interp(frame["x"], x_range, [0, _NARROWEST])
    if log_x:
        x_scale.type, x_scale.constant = "symlog", _LINEAR_BELOW
        x_axis.values, x_axis.format = [0, *(10.0**power for power in range(-1, 7))], ",.1~f"
        spread = np.interp(
            np.arcsinh(frame["x"] / _LINEAR_BELOW),
            np.arcsinh(np.array(x_range) / _LINEAR_BELOW),
            [0, _NARROWEST],
        )
    y_pixels = [height - _PADDING, _PADDING]
    frame["area"] = (2 * _radii(spread, np.interp(frame["y"], y_range, y_pixels))) ** 2
    named = named.assign(place=stacked(np.interp(named["y"], y_range, y_pixels), named["room"], height))

    place: dict[str, Any] = {
        "x": alt.X("x:Q", title=_axis_title(across), scale=x_scale, axis=x_axis),
        "y": alt.Y(
            "y:Q",
            title=_axis_title(up),
            scale=alt.Scale(domain=y_range, padding=_PADDING, nice=False, zero=False),
        ),
    }
    tooltip = [
        alt.Tooltip("name:N", title="Name"),
        alt.Tooltip("x_text:N", title=across.title),
        alt.Tooltip("y_text:N", title=up.title),
    ]
    roles = list(dict.fromkeys(frame["role"][::-1]))
    colours, shapes = zip(*(_LOOKS.get(role, _HIGHLIGHTED) for role in roles), strict=True)
    colour = alt.Scale(domain=roles, range=list(colours))
    marks = alt.Chart(frame).encode(**place)
    names = alt.Chart(named)
    per_pixel = (y_range[1] - y_range[0]) / (height - 2 * _PADDING)
    layers = [
        names.transform_calculate(level=f"{y_range[1]} - (datum.place - {_PADDING}) * {per_pixel}")
        .mark_rule(color=GREY, opacity=0.45, strokeWidth=0.7)
        .encode(**place, x2=alt.value("width"), y2="level:Q"),
        marks.transform_filter("datum.front").mark_line(color=BLUE, opacity=0.4),
        marks.mark_point(opacity=1, fillOpacity=0.45, strokeWidth=1.5).encode(
            fill=alt.Fill("role:N", scale=colour, legend=legend(roles)),
            stroke=alt.Stroke("role:N", scale=colour, legend=legend(roles)),
            shape=alt.Shape(
                "role:N", scale=alt.Scale(domain=roles, range=list(shapes)), legend=legend(roles)
            ),
            size=alt.Size("area:Q", scale=None),
            tooltip=tooltip,
        ),
        names.mark_text(
            align="left",
            baseline="top",
            color=INK,
            dx=4,
            fontSize=12,
            fontWeight=alt.ExprRef("datum.front ? 'bold' : 'normal'"),
            lineBreak="\n",
            lineHeight=LINE_PIXELS,
            y=alt.ExprRef(f"datum.place - datum.room / 2 + {_GAP}"),
        ).encode(x=alt.value("width"), text="label:N", tooltip=tooltip),
    ]
    return alt.LayerChart(layer=layers, height=height)


def stacked(wanted: Sequence[float], sizes: Sequence[float], length: float) -> list[float]:
    """The centres of things in a line from 0 to `length`, in their order and nearest to `wanted`."""
    from scipy.optimize import isotonic_regression  # Slow to import.

    packed = np.array([*accumulate(sizes)]) - np.array(sizes) / 2
    slack = isotonic_regression(np.array(wanted) - packed).x
    return (packed + np.clip(slack, 0, length - sum(sizes))).tolist()


def _radii(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A mark is wider than each later one that would cover it, and so shows as a ring around them."""
    radii = np.full(len(x), _RADIUS)
    for i in reversed(range(len(x))):
        covering = radii[i + 1 :][np.hypot(x[i + 1 :] - x[i], y[i + 1 :] - y[i]) < _RADIUS]
        radii[i] = min(covering.max(initial=_RADIUS - _RING) + _RING, _RADIUS + _MOST_RINGS * _RING)
    return radii


def _range(values: pd.Series, measure: Measure) -> list[float]:
    """Wide enough for ticks that differ in the digits shown, even around a single point."""
    low, high = float(values.min()), float(values.max())
    least = max(10 * 10**-measure.decimals, 0.01 * math.fabs(high))
    start = low - max(least - (high - low), 0) / 2
    start = max(start, 0.0) if low >= 0 else start
    return [start, max(high, start + least)]


def _axis_title(measure: Measure) -> list[str]:
    return [measure.title, f"({'higher' if measure.higher_is_better else 'lower'} is better)"]
