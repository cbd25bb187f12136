"""The charts. Field names are fixed and users' names are only ever data, which Vega draws as text."""

import math
from collections.abc import Mapping, Sequence

import altair as alt
import pandas as pd
import streamlit as st

from clbench.boards.intervals import formatted
from clbench.boards.tables import Sheet
from clbench.protocol.views import Measure

from .labels import label_places
from .pareto import Point

_ROLES = {"on the front": "#2f7ed8", "behind it": "#8b95a1", "yours": "#e69500", "reference": "#2a9d78"}
_SHAPES = dict(zip(_ROLES, ("circle", "circle", "triangle-up", "diamond"), strict=True))
_LEGEND = alt.Legend(title=None, orient="bottom", columns=3, labelLimit=120)


def _ink() -> str:
    return "#d5d9e0" if st.context.theme.type == "dark" else "#4a4f5a"


def _axis_title(measure: Measure) -> str:
    return f"{measure.title}, {'higher' if measure.higher_is_better else 'lower'} is better"


def trade_off(
    points: Sequence[Point], front: Sequence[Point], across: Measure, up: Measure, spread_out: bool
) -> alt.LayerChart:
    """`spread_out` suits an x that starts at zero and spans orders of magnitude."""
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
    if spread_out:
        x_scale = alt.Scale(type="symlog", constant=0.1, padding=24, nice=False)
        x_axis = alt.Axis(values=[0, *(10.0**power for power in range(-1, 7))], format=",.1~f")
    base = alt.Chart(frame).encode(
        x=alt.X("x:Q", title=_axis_title(across), scale=x_scale, axis=x_axis),
        y=alt.Y("y:Q", title=_axis_title(up), scale=alt.Scale(zero=False, padding=24, nice=False)),
    )
    roles = [name for name in _ROLES if name in set(frame["role"])]
    marks = base.mark_point(filled=True, size=90, opacity=0.9).encode(
        color=alt.Color(
            "role:N", scale=alt.Scale(domain=roles, range=[_ROLES[r] for r in roles]), legend=_LEGEND
        ),
        shape=alt.Shape(
            "role:N", scale=alt.Scale(domain=roles, range=[_SHAPES[r] for r in roles]), legend=_LEGEND
        ),
        tooltip=[
            alt.Tooltip("name:N", title="Strategy"),
            alt.Tooltip("x_text:N", title=across.title),
            alt.Tooltip("y_text:N", title=up.title),
        ],
    )
    line = base.transform_filter("datum.front").mark_line(color=_ROLES["on the front"], opacity=0.3)
    spread = frame["x"].abs().div(0.1).map(math.log1p) if spread_out else frame["x"]
    first_served = frame.assign(
        x=spread, behind=frame["role"] == "behind it", shortfall=-up.sign * frame["y"]
    ).sort_values(["behind", "shortfall"])
    labels = [
        alt.Chart(frame.loc[indices])
        .mark_text(align=side, dx=8 if side == "left" else -8, dy=dy, color=_ink(), fontSize=12, limit=160)
        .encode(x="x:Q", y="y:Q", text="name:N")
        for (side, dy), indices in label_places(first_served).items()
    ]
    return alt.LayerChart(layer=[line, marks, *labels], height=480)


def differences(sheet: Sheet, title: str) -> alt.LayerChart:
    """Of a head-to-head table: each task's difference with its interval."""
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


def heat_map(matrix: pd.DataFrame, style: str, shades: pd.DataFrame, scale: alt.Scale) -> alt.LayerChart:
    """Prints `matrix` in the number format `style`, on colours that follow `shades`."""
    frame = pd.DataFrame(
        {"row": str(row), "column": str(column), "value": value, "shade": shade}
        for row, values, row_shades in zip(matrix.index, matrix.to_numpy(), shades.to_numpy(), strict=True)
        for column, value, shade in zip(matrix.columns, values, row_shades, strict=True)
        if pd.notna(value)
    )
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
        layers.append(
            base.mark_text(color="#111", fontSize=12).encode(text=alt.Text("value:Q", format=style))
        )
    return alt.LayerChart(layer=layers, height=max(300, 60 + 30 * len(matrix)))


def over_stages(matrix: pd.DataFrame, title: str, log: bool) -> alt.Chart:
    frame = pd.DataFrame(
        {"stage": stage, "set": name, "value": value}
        for stage, values in zip(matrix.index, matrix.to_numpy(), strict=True)
        for name, value in zip(matrix.columns, values, strict=True)
        if pd.notna(value)
    )
    scale = alt.Scale(type="log" if log else "linear", zero=False, nice=False, padding=12)
    return (
        alt.Chart(frame, height=380)
        .mark_line(point=True)
        .encode(
            x=alt.X(
                "stage:O",
                title=None,
                sort=list(matrix.index),
                axis=alt.Axis(labelAngle=-30, labelOverlap=False),
            ),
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
    return (
        alt.Chart(pd.concat(parts), height=360)
        .mark_line(strokeWidth=1.5)
        .encode(
            x=alt.X(
                "x:Q", title=x_title, scale=alt.Scale(nice=False), axis=alt.Axis(tickCount=8, tickMinStep=1)
            ),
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


def _by_name(field: str, names: list[str]) -> alt.Color:
    scale = alt.Scale(domain=names, scheme="tableau10" if len(names) <= 10 else "tableau20")
    return alt.Color(f"{field}:N", scale=scale, legend=_LEGEND if len(names) <= 20 else None)
