"""A run: everything that one result holds."""

import json
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import streamlit as st

from clbench.errors import UserError
from clbench.results.classification import ClassificationResult
from clbench.results.language import LanguageResult
from clbench.results.probes import probe_tables, stage_name
from clbench.results.schema import Result
from clbench.results.store import load_result
from clbench.results.table import number
from clbench.results.verify import contradictions
from clbench.results.views import COSTS, TASK_AWARE, View

from .. import charts, widgets
from ..shelf import Contents

# Light enough throughout for black figures.
_BLUES = ["#f3f7fc", "#6aa7e0"]
_BETTER_TO_WORSE = ["#6aa7e0", "#f4f4f4", "#ee8866"]


def show(contents: Contents) -> None:
    st.header("A run", anchor=False)
    board, view, _ = widgets.choose_board(contents)
    rows = {place.row.name: place.row for place in board.places(view) if place.row.entries}
    left, right = st.columns([3, 2])
    with left:
        own = next((name for name, row in rows.items() if row.yours), None)
        row = rows[widgets.select("Strategy", "row", {name: name for name in rows}, own)]
    entries = {str(entry.facts.seed): entry for entry in row.entries}
    with right:
        entry = entries[widgets.select("Seed", "seed", {seed: seed for seed in entries})]
    try:
        result = load_result(entry.path)
    except UserError as error:
        return _refuse("This run cannot be read.", [str(error)])
    if faults := contradictions(result):
        return _refuse("This result contradicts itself, so it is not drawn.", [str(entry.path), *faults[:10]])

    if view.name not in entry.outcomes:
        st.info("This strategy needs the task's identity, so its task-aware scores are shown.")
        view = TASK_AWARE
    figures = entry.outcomes[view.name].figures | result.cost.model_dump()
    with st.container(horizontal=True, gap="medium"):
        for measure in (*view.measures, *COSTS):
            value = figures[measure.key]
            shown = number(None if value is None else value / measure.unit, measure.decimals)
            st.metric(measure.title, shown, help=measure.meaning, width="content")
    if isinstance(result, LanguageResult):
        _language(result)
    if isinstance(result, ClassificationResult):
        _classification(result, view)
    if any(result.training_loss.values()):
        st.subheader("Training loss", anchor=False)
        widgets.chart(charts.curves(result.training_loss, "optimiser step", "loss", chained=True), "loss")
    _provenance(result, "the shipped results" if entry.shipped else str(entry.path))
    widgets.link_here()
    return None


def _refuse(what: str, details: list[str]) -> None:
    st.error(what)
    st.text("\n".join(details))


def _language(result: LanguageResult) -> None:
    matrix = result.matrix("perplexity")
    change = np.log(matrix / matrix.iloc[0])
    reach = float(change.abs().max(axis=None)) or 1
    left, right = st.columns(2, gap="large")
    with left:
        st.subheader("Perplexity matrix", anchor=False)
        scale = alt.Scale(domain=[-reach, 0, reach], range=_BETTER_TO_WORSE, interpolate="rgb")
        widgets.chart(charts.heat_map(matrix, ",.1f", change, scale), "matrix")
        st.caption("Blue is better than the base model, and orange is worse.")
    with right:
        st.subheader("Over the stream", anchor=False)
        widgets.chart(charts.over_stages(matrix, "perplexity", log=True), "stream")

    st.subheader("Loss by token position", anchor=False)
    name = widgets.select("Text", "text", {name: name for name in result.scores[-1]})
    series = {
        stage_name(result.tasks, done): result.scores[done][name].loss_by_position
        for done in (0, len(result.tasks))
    }
    widgets.chart(charts.curves(series, "position in the window", "loss (nats)", chained=False), "position")

    st.subheader("Probes", anchor=False)
    for table in probe_tables(result.probes):
        st.caption("Each score ± one standard error.")
        # A column's name is not plain text to Streamlit, so the stages go into cells.
        cells = [
            (row[0], *pair) for row in table.rows for pair in zip(table.header[1:], row[1:], strict=True)
        ]
        st.dataframe(pd.DataFrame(cells, columns=["Probe", "Stage", "Score"]), hide_index=True)
    if not result.probes:
        st.caption("This run has none. Add knowledge benchmarks with `--probes arc_easy,piqa`.")


def _classification(result: ClassificationResult, view: View) -> None:
    matrix = result.matrix("task_aware_accuracy" if view == TASK_AWARE else "accuracy")
    left, right = st.columns(2, gap="large")
    with left:
        st.subheader("Accuracy matrix", anchor=False)
        scale = alt.Scale(domain=[0, 100], range=_BLUES, interpolate="rgb")
        widgets.chart(charts.heat_map(matrix, ".1f", matrix, scale), "matrix")
    with right:
        st.subheader("Over the stream", anchor=False)
        widgets.chart(charts.over_stages(matrix, "accuracy (%)", log=False), "stream")

    left, right = st.columns(2, gap="large")
    with left:
        st.subheader("Routing", anchor=False)
        if "routing" in result.matrices:
            st.caption(
                "The share of each task's test rows that each expert or prompt gets, after the last task."
            )
            routing, scale = (
                result.matrix("routing"),
                alt.Scale(domain=[0, 1], range=_BLUES, interpolate="rgb"),
            )
            widgets.chart(charts.heat_map(routing, ".0%", routing, scale), "routing")
        else:
            st.caption("This strategy has no experts or prompts to choose among.")
    with right:
        st.subheader("Features (t-SNE)", anchor=False)
        _features(result)


def _features(result: ClassificationResult) -> None:
    points = []
    for task, predictions in result.scores[-1].items():
        truth = result.truth[task]
        labels = list(truth.labels)
        for (x, y), label in zip(predictions.tsne or [], truth.rows, strict=False):
            points.append({"x": x, "y": y, "task": task, "label": labels[label]})
    if not points:
        st.caption("This result holds no map. Shipped results keep it for seed 42 only.")
        return
    colour = widgets.switch("Colour by", "colour", ["task", "label"])
    widgets.chart(charts.feature_map(pd.DataFrame(points), colour), "features")


def _provenance(result: Result, source: str) -> None:
    st.subheader("Repeat it", anchor=False)
    st.code(result.command, language=None, wrap_lines=True)
    st.text("\n".join([f"From {source}, finished {result.finished_at}.", *result.notes]))
    st.subheader("Settings", anchor=False)
    own = {f"{name}.{key}": v for name, part in result.strategy_settings.items() for key, v in part.items()}
    left, right = st.columns(2, gap="large")
    with left:
        frame = _pairs(own | result.settings, "Setting")
        frame["Changed"] = ["yes" * (key in result.overrides) for key in frame["Setting"]]
        st.dataframe(frame.sort_values("Changed", ascending=False, kind="stable"), hide_index=True)
    with right:
        model = {f"model {key}": value for key, value in result.model.model_dump().items()}
        facts = result.cost.lines() | model | {"data fingerprint": result.data_fingerprint}
        st.dataframe(_pairs(facts | result.hardware | result.versions, "Cost and origin"), hide_index=True)


def _pairs(values: dict[str, Any], title: str) -> pd.DataFrame:
    spelt = [value if isinstance(value, str) else json.dumps(value) for value in values.values()]
    return pd.DataFrame({title: list(values), "Value": spelt})
