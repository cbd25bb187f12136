"""The charts, for the app and for static pages alike.

Field names are fixed, and users' names are only ever data, which Vega draws as text. Text takes the page's
colour, and no layout depends on a chart's width, so one chart serves any theme and any screen.
"""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from threading import Lock
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import pandas as pd
from more_itertools import chunked

Chart = alt.Chart | alt.LayerChart

BLUE, GREY, ORANGE, GREEN, INK = "#2f7ed8", "#8b95a1", "#e08600", "#2a9d78", "currentColor"
LINE_PIXELS = 14
_LINES = "split(datum.label, '\\n')"
# Light enough throughout for black figures.
_BLUES = ["#f3f7fc", "#6aa7e0"]
_BETTER_TO_WORSE = ["#6aa7e0", "#f4f4f4", "#ee8866"]
_MOST_POINTS_IN_A_CURVE = 400
_MOST_NAMES = 20
_ALTAIR = Lock()  # Its settings are global, and each visitor of the app has a thread.


def specification(chart: Chart) -> dict[str, Any]:
    """In Vega-Lite. A chart's height is that of its plot, and its width that of the whole."""
    with _ALTAIR, alt.data_transformers.enable("default", max_rows=None):
        spec = chart.to_dict(validate=False)
    return spec | {"config": {}, "autosize": {"type": "fit-x", "contains": "padding"}}


def wrapped(name: object, letters: int = 18) -> str:
    """In several lines, where Vega would cut it off. Spaces stay, so that two names never become one."""
    return "\n".join(textwrap.wrap(str(name), letters, drop_whitespace=False))


def legend(names: Sequence[str]) -> alt.Legend:
    columns = 3 if max(map(len, names)) <= 12 else 2
    return alt.Legend(title=None, orient="bottom", columns=columns, labelLimit=0, labelExpr=_LINES)


class Interval(NamedTuple):
    name: str
    change: float
    low: float
    high: float


def intervals(changes: Sequence[Interval], title: str) -> alt.LayerChart:
    """Each name's distance from zero, with its interval."""
    frame = pd.DataFrame(change._replace(name=wrapped(change.name)) for change in changes)
    base = alt.Chart(frame).encode(y=_listed("name", frame["name"]))
    figures = (alt.Tooltip(f"{field}:Q", format=".3~r") for field in Interval._fields[1:])
    layers = [
        alt.Chart(pd.DataFrame({"zero": [0]})).mark_rule(color=GREY).encode(x="zero:Q"),
        base.mark_rule(size=2, color=BLUE).encode(
            x=_amount("low", title, frame[["low", "high"]]), x2="high:Q"
        ),
        base.mark_point(filled=True, size=90, opacity=1, color=BLUE).encode(
            x="change:Q", tooltip=["name:N", *figures]
        ),
    ]
    return alt.LayerChart(layer=layers, height=_height(frame["name"], 36))


def bars(table: pd.DataFrame, title: str) -> alt.Chart:
    """For each row of the table, a bar for each of its columns."""
    frame = _cells(table, "name", "part")
    parts = list(map(wrapped, table.columns))
    colours = alt.Scale(domain=parts, range=[BLUE, ORANGE, GREEN][: len(parts)])
    return (
        alt.Chart(frame, height=_height(map(wrapped, table.index), 20 * len(parts)))
        .mark_bar()
        .encode(
            x=_amount("value", title, table),
            y=_listed("name", map(wrapped, table.index)),
            yOffset=alt.YOffset("part:N", scale=alt.Scale(domain=parts)),
            color=alt.Color("part:N", scale=colours, legend=legend(parts)),
            tooltip=["name:N", "part:N", alt.Tooltip("value:Q", format="+.1f")],
        )
    )


def heat_map(matrix: pd.DataFrame, style: str, most: float | None) -> alt.LayerChart:
    """Prints `matrix` in the number format `style`.

    Colours run from 0 to `most`. Without it, they show each cell's ratio to the first row.
    """
    if most is None:
        shades = np.log(matrix / matrix.iloc[0])
        reach = float(shades.abs().max(axis=None)) or 1
        scale = alt.Scale(domain=[-reach, 0, reach], range=_BETTER_TO_WORSE, interpolate="rgb")
    else:
        shades, scale = matrix, alt.Scale(domain=[0, most], range=_BLUES, interpolate="rgb")
    frame = _cells(matrix, "row", "column").assign(shade=_cells(shades, "row", "column")["value"])
    rows, columns = list(map(wrapped, matrix.index)), list(map(wrapped, matrix.columns))
    base = alt.Chart(frame).encode(
        x=alt.X("column:N", title=None, scale=alt.Scale(domain=columns), axis=_side_by_side(columns, "top")),
        y=_listed("row", rows),
        tooltip=["row:N", "column:N", alt.Tooltip("value:Q", format=style)],
    )
    layers = [base.mark_rect().encode(color=alt.Color("shade:Q", scale=scale, legend=None))]
    if len(columns) <= 12:
        letters = len(format(frame["value"].max(), style))
        size = alt.ExprRef(f"min(12, width / {0.6 * letters * len(columns):.1f})")
        layers.append(
            base.mark_text(color="#111", fontSize=size).encode(text=alt.Text("value:Q", format=style))
        )
    return alt.LayerChart(layer=layers, height=min(max(200, _height(rows, 32)), 900))


def over_stages(matrix: pd.DataFrame, named: Sequence[str], title: str, log: bool) -> alt.Chart:
    """A line for each column. Only the `named` stages are labelled."""
    stages, ticks = list(map(wrapped, matrix.index)), list(map(wrapped, named))
    axis = _side_by_side(ticks, "bottom")
    axis.values = ticks
    scale = alt.Scale(type="log" if log else "linear", zero=False, nice=False, padding=12)
    return (
        alt.Chart(_cells(matrix, "stage", "set"), height=260)
        .mark_line(point=len(stages) <= _MOST_NAMES)
        .encode(
            x=alt.X("stage:O", title=None, scale=alt.Scale(domain=stages), axis=axis),
            y=alt.Y("value:Q", title=title, scale=scale, axis=alt.Axis(labelOverlap="greedy", format=",~r")),
            color=_by_name("set", matrix.columns),
            tooltip=["set:N", "stage:N", alt.Tooltip("value:Q", format=".2f")],
        )
    )


def with_limit(chart: alt.Chart, limit: float) -> alt.LayerChart:
    """Adds a dashed line across it."""
    line = alt.Chart(pd.DataFrame({"value": [limit]})).mark_rule(color=INK, strokeDash=[5, 4])
    return alt.LayerChart(layer=[chart, line.encode(y="value:Q")])


def search(points: pd.DataFrame, budget: float) -> alt.LayerChart:
    """A line through each trial's points. The scale is linear within the budget, and logarithmic far beyond.

    `points` has number, trial, strategy, scale, forgetting and learning; `chosen` names a few of them.
    """
    ticks = [sign * step * 10**power for sign in (-1, 1) for power in range(7) for step in (1, 3)]
    x = alt.X(
        "forgetting:Q",
        title="change in general perplexity (%)",
        scale=alt.Scale(type="symlog", constant=max(budget, 1), nice=False, padding=12),
        axis=alt.Axis(values=sorted([0, *ticks]), format=",~r", labelOverlap="greedy", labelSeparation=6),
    )
    y = alt.Y("learning:Q", title="change in domain perplexity (%)", scale=alt.Scale(padding=20, nice=False))
    frame = points.assign(strategy=points["strategy"].map(wrapped))
    figures = (alt.Tooltip(f"{field}:Q", format=".3~r") for field in ("scale", "learning", "forgetting"))
    colour = _by_name("strategy", dict.fromkeys(points["strategy"]))
    trials = alt.Chart(frame).encode(x=x, y=y, color=colour)
    chosen = alt.Chart(frame.dropna(subset="chosen")).encode(x=x, y=y)
    limit = alt.Chart(pd.DataFrame({"forgetting": [budget]})).encode(x=x)
    layers = [
        limit.mark_rule(color=INK, strokeDash=[5, 4]),
        trials.mark_line(opacity=0.5, strokeWidth=1.2).encode(detail="number:N", order="scale:Q"),
        trials.mark_circle(size=40, opacity=0.9).encode(tooltip=["trial:N", *figures]),
        chosen.mark_point(size=220, color=INK, opacity=1, strokeWidth=1.5),
        chosen.mark_text(align="left", dx=11, color=INK, fontSize=12, fontWeight="bold").encode(
            text="chosen:N"
        ),
    ]
    return alt.LayerChart(layer=layers, height=320)


def curves(series: Mapping[str, Sequence[tuple[float, float]]], x_title: str, y_title: str) -> alt.Chart:
    """A long series is drawn by the means of neighbouring points."""
    frame = pd.DataFrame(
        {"x": fmean(x for x, _ in near), "y": fmean(y for _, y in near), "series": wrapped(name)}
        for name, points in series.items()
        for near in chunked(points, math.ceil(len(points) / _MOST_POINTS_IN_A_CURVE) or 1)
    )
    ticks = alt.Axis(tickCount=6, tickMinStep=1, labelOverlap="greedy")
    return (
        alt.Chart(frame, height=260)
        .mark_line(strokeWidth=1.5, point=any(len(points) == 1 for points in series.values()))
        .encode(
            x=alt.X("x:Q", title=x_title, scale=alt.Scale(nice=False), axis=ticks),
            y=alt.Y("y:Q", title=wrapped(y_title, 40).split("\n"), scale=alt.Scale(zero=False)),
            color=_by_name("series", series),
            tooltip=["series:N", alt.Tooltip("x:Q", title=x_title), alt.Tooltip("y:Q", format=".4~r")],
        )
    )


def feature_map(points: pd.DataFrame, colour: str) -> alt.Chart:
    """`points` has x, y, task and label; `colour` is one of the last two."""
    return (
        alt.Chart(points.assign(**{colour: points[colour].map(wrapped)}), height=340)
        .mark_circle(size=36, opacity=0.8)
        .encode(
            x=alt.X("x:Q", axis=None),
            y=alt.Y("y:Q", axis=None),
            color=_by_name(colour, dict.fromkeys(points[colour])),
            tooltip=["task:N", "label:N"],
        )
    )


def _cells(matrix: pd.DataFrame, row: str, column: str) -> pd.DataFrame:
    """One line for each cell that has a value."""
    named = matrix.rename(index=wrapped, columns=wrapped)
    return named.stack().rename_axis([row, column]).reset_index(name="value").dropna()


def _amount(field: str, title: str, values: pd.DataFrame) -> alt.X:
    axis = alt.Axis(tickCount=6, labelOverlap="greedy", labelSeparation=6, labelFlush=True)
    # Where nothing changed, Vega would draw one tick, as 0.000000.
    scale = alt.Scale() if values.any(axis=None) else alt.Scale(domain=[-1, 1])
    return alt.X(f"{field}:Q", title=wrapped(title, 36).split("\n"), axis=axis, scale=scale)


def _listed(field: str, names: Iterable[str]) -> alt.Y:
    """Names down the left, in their own order, each with its lines centred on its place."""
    domain = list(names)
    raised = alt.ExprRef(f"-(length(split(datum.value, '\\n')) - 1) * {LINE_PIXELS / 2}")
    axis = alt.Axis(
        labelLimit=0,
        labelExpr=_LINES,
        labelLineHeight=LINE_PIXELS,
        labelOffset=raised,
        labelFlush=False,
        labelOverlap=len(domain) > _MOST_NAMES,
        maxExtent=400,
    )
    return alt.Y(f"{field}:N", title=None, scale=alt.Scale(domain=domain), axis=axis)


def _side_by_side(names: Sequence[str], orient: str) -> alt.Axis:
    """Names stand level where they have room, and are otherwise turned upright."""
    longest = max(len(line) for name in names for line in name.split("\n"))
    level = f"width > {7 * longest * len(names)}"
    return alt.Axis(
        orient="top" if orient == "top" else "bottom",
        labelAngle=alt.ExprRef(f"{level} ? 0 : -90"),
        labelAlign=alt.ExprRef(f"{level} ? 'center' : '{'left' if orient == 'top' else 'right'}'"),
        labelLimit=0,
        labelExpr=_LINES,
        labelOverlap="greedy" if len(names) > 12 else False,
        labelFlush=False,
    )


def _height(names: Iterable[str], least: int) -> int:
    lines = [name.count("\n") + 1 for name in names]
    return len(lines) * max(least, LINE_PIXELS * max(lines) + 6)


def _by_name(field: str, names: Iterable[object]) -> alt.Color:
    domain = list(map(wrapped, names))
    scale = alt.Scale(domain=domain, scheme="tableau10" if len(domain) <= 10 else "tableau20")
    return alt.Color(f"{field}:N", scale=scale, legend=legend(domain) if len(domain) <= _MOST_NAMES else None)
