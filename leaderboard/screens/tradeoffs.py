"""Trade-offs: which strategies no other beats on two counts at once."""

from collections.abc import Sequence

import streamlit as st

from clbench.boards.rows import BoardRow
from clbench.protocol.views import SECONDS, STORED, TOKENS, Measure, View

from .. import charts, widgets
from ..index import Contents
from ..pareto import Point, front


def show(contents: Contents) -> None:
    board, view, _ = widgets.choose_board(contents)
    widgets.describe(board, view)
    st.caption(
        "The line is the Pareto front: the rows whose means no other row beats on both axes. "
        "Point at a mark for its name and intervals."
    )
    st.subheader("Learning against forgetting", anchor=False)
    _plot(board.rows, view, view.forgetting, view.learning, "learning")
    left, right = st.columns(2, gap="large")
    with left:
        st.subheader("Score against compute", anchor=False)
        compute = {"tokens": TOKENS, "time": SECONDS}
        place = st.container()
        unit = widgets.switch("Compute as", "compute", list(compute))
        with place:
            _plot(board.rows, view, compute[unit], view.score, "compute")
    with right:
        st.subheader("Score against storage", anchor=False)
        _plot(board.rows, view, STORED, view.score, "storage")
    widgets.link_button()


def _plot(rows: Sequence[BoardRow], view: View, across: Measure, up: Measure, key: str) -> None:
    points = [
        Point(row, x, y)
        for row in rows
        if (x := row.estimate(across, view)) and (y := row.estimate(up, view))
    ]
    if not points:
        st.info(f"No row on this board has both {across.title} and {up.title}.")
        return
    best = front([point for point in points if not point.row.for_reference], across.sign, up.sign)
    charts.draw(charts.trade_off(points, best, across, up, log_x=across == STORED), key)
    st.text("On the front: " + (", ".join(point.row.name for point in best) or "none"))
