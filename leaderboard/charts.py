"""The charts. Field names are fixed and users' names are only ever data, which Vega draws as text."""

import math
from collections.abc import Mapping, Sequence

import altair as alt
import numpy as np
import pandas as pd
import streamlit as st

from clbench.boards.intervals import formatted
from clbench.boards.tables import Sheet
from clbench.protocol.views import Measure

from .labels import label_places
from .pareto import Point

_ROLES = {"on the front": "#2f7ed8", "behind it": "#8b95a1", "yours": "#e69500", "reference": "#2a9d78"}
_SHAPES = dict(zip(_ROLES, ("circle", "circle", "triangle-up", "diamond"), strict=True))
# Light enough throughout for black figures.
_BLUES = ["#f3f7fc", "#6aa7e0"]
_BETTER_TO_WORSE = ["#6aa7e0", "#f4f4f4", "#ee8866"]
_LEGEND = alt.Legend(title=None, orient="bottom", columns=3, labelLimit=120)


def draw(chart: alt.Chart | alt.LayerChart, key: str | None = None) -> None:
    # Vega's menu is hidden, because it offers to send a chart's data to an editor on the web.
    st.altair_chart(chart.properties(usermeta={"embedOptions": {"actions": False}}), key=key)


def _axis_title(measure: Measure) -> str:
    return f"{measure.title}, {'higher' if measure.higher_is_better else 'lower'} is better"


def trade_off(
    points: Sequence[Point], front: Sequence[Point], across: Measure, up: Measure, log_x: bool
) -> alt.LayerChart:
    """`log_x` gives a symmetric log scale, for an x that starts at zero and spans orders of magnitude."""
    on_front = {point.row for point in front}

    def role(point: Point) -> str:
        if point.row.for_reference or point.row.yours:
            return "yours" if point.row.yours else "reference"
        return "on the front" if point.row in on_front else "behind it"

    frame = pd.DataFrame(
        {
            "name": point.row.name,
            "x": point.x.mean,
            "y": point.y.mean,
            "x_text": formatted(across, point.x),
            "y_text": formatted(up, point.y),
            "role": role(point),
            "front": point.row in on_front,
        }
        for point in points
    )
    x_scale, x_axis = alt.Scale(zero=False, padding=24, nice=False), alt.Axis(tickCount=6)
    if log_x:
        x_scale = alt.Scale(type="symlog", constant=0.1, padding=24, nice=False)
        x_axis = alt.Axis(values=[0, *(10.0**power for power in range(-1, 7))], format=",.1~f")
    base = alt.Chart(frame).encode(
        x=alt.X("x:Q", title=_axis_title(across), scale=x_scale, axis=x_axis),
        y=alt.Y("y:Q", title=_axis_title(up), scale=alt.Scale(zero=False, padding=24, nice=False)),
    )
    roles = [name for name in _ROLES if name in set(frame["role"])]
    colours = alt.Scale(domain=roles, range=[_ROLES[name] for name in roles])
    shapes = alt.Scale(domain=roles, range=[_SHAPES[name] for name in roles])
    marks = base.mark_point(filled=True, size=90, opacity=0.9).encode(
        color=alt.Color("role:N", scale=colours, legend=_LEGEND),
        shape=alt.Shape("role:N", scale=shapes, legend=_LEGEND),
        tooltip=[
            alt.Tooltip("name:N", title="Strategy"),
            alt.Tooltip("x_text:N", title=across.title),
            alt.Tooltip("y_text:N", title=up.title),
        ],
    )
    line = base.transform_filter("datum.front").mark_line(color=_ROLES["on the front"], opacity=0.3)
    spread = frame["x"].abs().div(0.1).map(math.log1p) if log_x else frame["x"]
    by_priority = frame.assign(
        x=spread, behind=frame["role"] == "behind it", shortfall=-up.sign * frame["y"]
    ).sort_values(["behind", "shortfall"])
    ink = "#d5d9e0" if st.context.theme.type == "dark" else "#4a4f5a"
    labels = [
        alt.Chart(frame.loc[indices])
        .mark_text(align=side, dx=8 if side == "left" else -8, dy=dy, color=ink, fontSize=12, limit=160)
        .encode(x="x:Q", y="y:Q", text="name:N")
        for (side, dy), indices in label_places(by_priority).items()
    ]
    return alt.LayerChart(layer=[line, marks, *labels], height=480)


def differences(sheet: Sheet, title: str) -> alt.LayerChart:
    """Each task's difference with its interval, from a head-to-head table."""
    tasks, _, _, gaps, margins, _ = sheet.as_values().values()
    frame = pd.DataFrame({"task": tasks, "gap": gaps, "margin": margins}).astype({"margin": float})
    frame = frame.assign(low=frame["gap"] - frame["margin"], high=frame["gap"] + frame["margin"])
    base = alt.Chart(frame).encode(y=alt.Y("task:N", title=None, sort=None))
    colour = alt.value(_ROLES["on the front"])
    layers = [
        alt.Chart(pd.DataFrame({"zero": [0]})).mark_rule(color=_ROLES["behind it"]).encode(x="zero:Q"),
        base.mark_rule(size=2).encode(
            x=alt.X("low:Q", title=title, axis=alt.Axis(tickCount=7)), x2="high:Q", color=colour
        ),
        base.mark_point(filled=True, size=90, opacity=1).encode(x="gap:Q", color=colour),
    ]
    return alt.LayerChart(layer=layers, height=90 + 40 * len(frame))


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
    names = alt.Axis(
        orient="top", labelAngle=0 if len(matrix.columns) <= 4 else -40, labelOverlap=False, labelFlush=False
    )
    base = alt.Chart(frame).encode(
        x=alt.X("column:N", title=None, sort=list(map(str, matrix.columns)), axis=names),
        y=alt.Y("row:N", title=None, sort=list(map(str, matrix.index))),
        tooltip=["row:N", "column:N", alt.Tooltip("value:Q", format=style)],
    )
    layers = [base.mark_rect().encode(color=alt.Color("shade:Q", scale=scale, legend=None))]
    if len(matrix.columns) <= 12:
        text = alt.Text("value:Q", format=style)
        layers.append(base.mark_text(color="#111", fontSize=12).encode(text=text))
    return alt.LayerChart(layer=layers, height=max(300, 60 + 30 * len(matrix)))


def over_stages(matrix: pd.DataFrame, title: str, log: bool) -> alt.Chart:
    stages = alt.Axis(labelAngle=-30, labelOverlap=False)
    scale = alt.Scale(type="log" if log else "linear", zero=False, nice=False, padding=12)
    return (
        alt.Chart(_cells(matrix, "stage", "set"), height=380)
        .mark_line(point=True)
        .encode(
            x=alt.X("stage:O", title=None, sort=list(matrix.index), axis=stages),
            y=alt.Y("value:Q", title=title, scale=scale),
            color=_by_name("set", list(matrix.columns)),
            tooltip=["set:N", "stage:N", alt.Tooltip("value:Q", format=".2f")],
        )
    )


def curves(series: Mapping[str, Sequence[float]], x_title: str, y_title: str, chained: bool) -> alt.Chart:
    """With `chained`, each series starts where the one before ends."""
    parts, start = [], 1
    for name, values in series.items():
        parts.append(pd.DataFrame({"x": range(start, start + len(values)), "y": values, "series": name}))
        start += len(values) * chained
    ticks = alt.Axis(tickCount=8, tickMinStep=1)
    return (
        alt.Chart(pd.concat(parts), height=360)
        .mark_line(strokeWidth=1.5)
        .encode(
            x=alt.X("x:Q", title=x_title, scale=alt.Scale(nice=False), axis=ticks),
            y=alt.Y("y:Q", title=y_title, scale=alt.Scale(zero=False)),
            color=_by_name("series", list(series)),
            tooltip=["series:N", alt.Tooltip("x:Q", title=x_title), alt.Tooltip("y:Q", format=".3f")],
        )
    )


def feature_map(points: pd.DataFrame, colour: str) -> alt.Chart:
    """`points` has x, y, task and label; `colour` is one of the last two."""
    return (
        alt.Chart(points, height=440)
        .mark_circle(size=36, opacity=0.8)
        .encode(
            x=alt.X("x:Q", axis=None),
            y=alt.Y("y:Q", axis=None),
            color=_by_name(colour, list(dict.fromkeys(points[colour]))),
            tooltip=["task:N", "label:N"],
        )
    )


def _cells(matrix: pd.DataFrame, row: str, column: str) -> pd.DataFrame:
    """One line for each cell that has a value."""
    return matrix.rename(columns=str).stack().rename_axis([row, column]).reset_index(name="value").dropna()


def _by_name(field: str, names: list[str]) -> alt.Color:
    scale = alt.Scale(domain=names, scheme="tableau10" if len(names) <= 10 else "tableau20")
    return alt.Color(f"{field}:N", scale=scale, legend=_LEGEND if len(names) <= 20 else None)
