"""A run: everything that one result holds."""

import json
from typing import Any

import pandas as pd
import streamlit as st

from clbench.boards.entry import Entry
from clbench.boards.rows import BoardRow, numbered
from clbench.protocol.errors import UserError
from clbench.protocol.views import COSTS, View
from clbench.results.probes import probe_tables
from clbench.results.schema import Result
from clbench.results.store import load_result
from clbench.results.table import number
from clbench.results.verify import contradictions

from .. import charts, widgets
from ..index import Contents


def show(contents: Contents) -> None:
    board, view, _ = widgets.choose_board(contents)
    rows = {place.row.name: place.row for place in board.standings(view) if place.row.entries}
    left, right = st.columns([3, 2])
    with left:
        own = next((name for name, row in rows.items() if row.yours), None)
        row = rows[widgets.select("Strategy", "row", {name: name for name in rows}, own)]
    with right:
        entry = _choose_run(row, with_order=len(board.orders) > 1)
    try:
        result = load_result(entry.path)
    except UserError as error:
        return _refuse("This run cannot be read.", [str(error)])
    if faults := contradictions(result):
        return _refuse("This result contradicts itself, so it is not drawn.", [str(entry.path), *faults[:10]])

    if view.name not in entry.outcomes:
        view = next(other for other in board.views if other.name in entry.outcomes)
        st.info(f"This strategy needs the task's identity, so its {view.name} scores are shown.")
    figures = entry.outcomes[view.name].figures | result.cost.model_dump()
    with st.container(horizontal=True, gap="medium"):
        for measure in (*view.measures, *COSTS):
            value = figures[measure.key]
            shown = number(None if value is None else value / measure.unit, measure.decimals)
            st.metric(measure.title, shown, help=measure.meaning, width="content")
    _matrix(result, view, against_base=not view.score.higher_is_better)
    _positions(result)
    if result.description.scores_general_text:
        _probes(result)
    _routing_and_features(result)
    if any(result.training_loss.values()):
        st.subheader("Training loss", anchor=False)
        charts.draw(charts.curves(result.training_loss, "optimiser step", "loss", chained=True), "loss")
    _provenance(result, "the shipped results" if entry.shipped else str(entry.path), entry.repeatable)
    widgets.link_button()
    return None


def _choose_run(row: BoardRow, with_order: bool) -> Entry:
    """In the address, a run goes by its seed, with a number if an earlier order has that seed too."""
    entries = dict(zip(numbered(str(pair.seed) for pair in row.pairs), row.entries, strict=True))
    labels = {
        key: str(entry.run.seed) + f" · {' → '.join(entry.run.tasks)}" * with_order
        for key, entry in entries.items()
    }
    return entries[widgets.select("Seed and order" if with_order else "Seed", "seed", labels)]


def _refuse(what: str, details: list[str]) -> None:
    st.error(what)
    st.text("\n".join(details))


def _matrix(result: Result, view: View, against_base: bool) -> None:
    """Coloured by the change from the base model if that was scored, and otherwise as percentages."""
    matrix = result.matrix(view.matrix)
    left, right = st.columns(2, gap="large")
    with left:
        st.subheader(f"{view.quantity.capitalize()} matrix", anchor=False)
        charts.draw(charts.heat_map(matrix, ",.1f", most=None if against_base else 100), "matrix")
        if against_base:
            st.caption("Blue is better than the base model, and orange is worse.")
    with right:
        st.subheader("Over the stream", anchor=False)
        title = view.quantity + " (%)" * (not against_base)
        charts.draw(charts.over_stages(matrix, title, log=against_base), "stream")


def _positions(result: Result) -> None:
    if result.loss_by_position(result.tasks[0]):
        st.subheader("Loss by token position", anchor=False)
        series = result.loss_by_position(widgets.select("Text", "text", {name: name for name in result.data}))
        charts.draw(charts.curves(series, "position in the window", "loss (nats)", chained=False), "position")


def _probes(result: Result) -> None:
    st.subheader("Probes", anchor=False)
    for table in probe_tables(result.probes):
        st.caption("Each score ± one standard error.")
        # Streamlit reads a column's name as Markdown, so the stages go into cells.
        cells = [
            (row[0], *pair) for row in table.rows for pair in zip(table.header[1:], row[1:], strict=True)
        ]
        st.dataframe(pd.DataFrame(cells, columns=["Probe", "Stage", "Score"]), hide_index=True)
    if not result.probes:
        st.caption("This run has none. Add knowledge benchmarks with `--probes arc_easy,piqa`.")


def _routing_and_features(result: Result) -> None:
    left, right = st.columns(2, gap="large")
    if has_routing := "routing" in result.matrices:
        with left:
            st.subheader("Routing", anchor=False)
            st.caption("The share of each task's test rows that each expert or prompt gets at the end.")
            charts.draw(charts.heat_map(result.matrix("routing"), ".0%", most=1), "routing")
    elif any(view.tells_task for view in result.views()):  # Routing stands in for being told the task.
        left.caption("This strategy has no experts or prompts to choose among, so it has no routing.")
    if points := result.feature_points():
        with right if has_routing else left:
            st.subheader("Features (t-SNE)", anchor=False)
            colour = widgets.switch("Colour by", "colour", ["task", "label"])
            charts.draw(charts.feature_map(pd.DataFrame(points), colour), "features")


def _provenance(result: Result, source: str, repeatable: bool) -> None:
    st.subheader("Repeat it", anchor=False)
    st.code(result.command, language=None, wrap_lines=True)
    if not repeatable:
        st.caption("Not repeatable: the data that this command reads is not distributed.")
    st.text("\n".join([f"From {source}, finished {result.finished_at}.", *result.notes]))
    st.subheader("Settings", anchor=False)
    left, right = st.columns(2, gap="large")
    with left:
        frame = _pairs(result.flat_settings(), "Setting")
        frame["Changed"] = ["yes" * (key in result.overrides) for key in frame["Setting"]]
        st.dataframe(frame.sort_values("Changed", ascending=False, kind="stable"), hide_index=True)
    with right:
        model = {f"model {key}": value for key, value in result.model.model_dump().items()}
        model |= {f"code of {name}": str(code) for name, code in result.code.items()}
        facts = result.cost.lines() | model | {"data fingerprint": result.data_fingerprint}
        st.dataframe(_pairs(facts | result.hardware | result.versions, "Cost and origin"), hide_index=True)


def _pairs(values: dict[str, Any], title: str) -> pd.DataFrame:
    spelt = [value if isinstance(value, str) else json.dumps(value) for value in values.values()]
    return pd.DataFrame({title: list(values), "Value": spelt})
