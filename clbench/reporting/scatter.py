"""A trade-off as a scatter plot, with each name beside its dot."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import altair as alt
import numpy as np
import pandas as pd

from clbench.config.views import Measure
from clbench.reporting import families
from clbench.reporting.charts import GREY, INK, legend, wrapped
from clbench.reporting.labels import GAP, LINE_HEIGHT, Label, spots
from clbench.reporting.table import estimate_text
from clbench.results.about import About
from clbench.results.intervals import Estimate

_HEIGHT = 440
_WIDTHS = (220, 340, 560, 850, 1100, 1400)
"""The browser decides a plot's width, so names are laid out once for each range between two of these."""
_MARGIN = 0.08
_MOST_NAMES, _FARTHEST_LINES = 40, 10
_LINEAR_BELOW = 0.1


@dataclass(frozen=True, eq=False)
class Point:
    name: str
    x: Estimate
    y: Estimate
    about: About
    competes: bool = True
    """Whether it may be on the front."""
    stands_out: bool = False
    """Whether it is named even if it is not on the front and its name must stand some way off."""


def front(points: Sequence[Point], x_sign: int, y_sign: int) -> list[Point]:
    """The Pareto front: the points that no other beats on both axes, from the best x to the best y.

    A sign is 1 where higher is better, and -1 where lower is.
    """

    def merit(point: Point) -> tuple[float, float]:
        return x_sign * point.x.mean, y_sign * point.y.mean

    best: list[Point] = []
    for point in sorted((point for point in points if point.competes), key=merit, reverse=True):
        if not best or merit(point)[1] > merit(best[-1])[1] or merit(point) == merit(best[-1]):
            best.append(point)
    return best


def trade_off(
    points: Sequence[Point], front: Sequence[Point], across: Measure, up: Measure, log_x: bool = False
) -> alt.LayerChart:
    """Plots `points` with a line through those of `front`. `across` and `up` are the measures on the axes.

    `log_x` gives a symmetric log scale, for an x that starts at zero and spans orders of magnitude.
    """
    on_front = set(front)
    frame = pd.DataFrame(
        {
            "name": point.name,
            "method": point.about.full_name,
            "family": wrapped(point.about.family, 24),
            "x": point.x.mean,
            "y": point.y.mean,
            "x_text": estimate_text(point.x, across.decimals),
            "y_text": estimate_text(point.y, up.decimals),
            "front": point in on_front,
            "main": point in on_front or point.stands_out,
        }
        # The later are drawn on top, and are the first to be named.
        for point in sorted(points, key=lambda p: (p in on_front, p.stands_out, up.sign * p.y.mean))
    )
    x_scale, y_scale = alt.Scale(nice=False, zero=False), alt.Scale(nice=False, zero=False)
    x_axis = alt.Axis(tickCount=8, labelOverlap="greedy", labelSeparation=6)
    x_scale.domain = _range(frame["x"], across)
    drawn_x, drawn_range = frame["x"], x_scale.domain
    if log_x:
        x_scale.type, x_scale.constant = "symlog", _LINEAR_BELOW
        x_axis.values, x_axis.format = [0, *(10.0**power for power in range(-1, 7))], ",.1~f"
        drawn_x = np.log1p(frame["x"] / _LINEAR_BELOW)
        drawn_range = _range(drawn_x, across)
        x_scale.domain = [math.copysign(math.expm1(abs(end)) * _LINEAR_BELOW, end) for end in drawn_range]
    y_scale.domain = _range(frame["y"], up)
    frame["across"] = np.interp(drawn_x, drawn_range, [0, 1])
    frame["down"] = np.interp(frame["y"], y_scale.domain, [_HEIGHT, 0])

    x = alt.X("x:Q", title=_axis_title(across), scale=x_scale, axis=x_axis)
    y = alt.Y("y:Q", title=_axis_title(up), scale=y_scale)
    tooltip = [
        alt.Tooltip("name:N", title="Name"),
        alt.Tooltip("method:N", title="Method"),
        alt.Tooltip("x_text:N", title=across.title),
        alt.Tooltip("y_text:N", title=up.title),
    ]
    shown = families.in_legend_order(point.about.family for point in points)
    names = [wrapped(family, 24) for family in shown]
    colours = alt.Scale(domain=names, range=list(map(families.colour, shown)))
    key = legend(names)
    key.columns = alt.ExprRef("width > 850 ? 0 : width > 340 ? 3 : 2")
    dots = alt.Chart(frame).encode(x=x, y=y)
    labels = alt.Chart(pd.DataFrame(_labels(frame[::-1]))).encode(x=x, y=y)
    labels = labels.transform_filter("datum.narrowest <= width && width < datum.widest")
    layers = [
        dots.transform_filter("datum.front").mark_line(color=GREY, opacity=0.3, strokeWidth=1.5),
        labels.transform_filter("datum.lower != 0")
        .mark_rule(
            color=GREY, x2Offset=alt.ExprRef(f"datum.side * {GAP - 2}"), y2Offset=alt.ExprRef("datum.lower")
        )
        .encode(x2="x:Q", y2="y:Q"),
        dots.mark_circle(size=110, opacity=0.9).encode(
            color=alt.Color("family:N", scale=colours, legend=key), tooltip=tooltip
        ),
        labels.mark_text(
            align=alt.ExprRef("datum.side > 0 ? 'left' : 'right'"),
            baseline="top",
            color=INK,
            dx=alt.ExprRef(f"datum.side * {GAP}"),
            dy=alt.ExprRef(f"datum.lower - datum.lines * {LINE_HEIGHT / 2} + 1"),
            fontSize=12,
            fontWeight=alt.ExprRef("datum.main ? 'bold' : 'normal'"),
            lineBreak="\n",
            lineHeight=LINE_HEIGHT,
        ).encode(text="label:N", tooltip=tooltip),
    ]
    return alt.LayerChart(layer=layers, height=_HEIGHT)


def _labels(frame: pd.DataFrame) -> Iterator[dict[str, object]]:
    """Each name that finds room, with its spot and the widths of plot for which that spot holds."""
    named = frame.head(_MOST_NAMES).to_dict("records")
    dots = list(zip(frame["across"], frame["down"], strict=True))
    for narrowest, widest in pairwise(_WIDTHS):
        wanted = [
            Label(
                wrapped(row["name"], narrowest // 12),
                row["across"],
                row["down"],
                _FARTHEST_LINES if row["main"] else 2,
            )
            for row in named
        ]
        found = spots(wanted, dots, range(narrowest, widest + 1, 20), _HEIGHT)
        shown = {"narrowest": narrowest if narrowest > _WIDTHS[0] else 0, "widest": widest}
        for row, label, spot in zip(named, wanted, found, strict=True):
            if spot:
                yield (
                    row | shown | spot._asdict() | {"label": label.text, "lines": label.text.count("\n") + 1}
                )


def _range(values: pd.Series, measure: Measure) -> list[float]:
    """Wide enough for ticks that differ in the digits shown, even around a single point."""
    low, high = float(values.min()), float(values.max())
    least = max(10 * 10**-measure.decimals, 0.01 * math.fabs(high))
    margin = max(least - (high - low), 0) / 2 + _MARGIN * max(least, high - low)
    return [low - margin, high + margin]


def _axis_title(measure: Measure) -> str:
    return f"{measure.title}, where {'higher' if measure.higher_is_better else 'lower'} is better"
