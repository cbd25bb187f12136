"""Boards: the strategies of one protocol, ranked."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

import streamlit as st

from clbench.boards import captions
from clbench.boards.board import Board, Standing
from clbench.boards.rows import MARKS
from clbench.boards.tables import standings
from clbench.protocol.views import COSTS, View

from .. import widgets
from ..index import Contents

_RANKS = (
    "**±** is half the 95% interval of the mean over a row's runs; one run has none. "
    "**Ranks:** a row shares the rank of the best row of its group unless both Games and Howell's test and "
    "Tukey's tell them apart at 5%. They allow for orders and seeds, the choice of test rows, and the number "
    "of rows. Neighbours in two groups may still be too close to call, which the Compare page shows. "
    "Filters do not change ranks."
)


def show(contents: Contents) -> None:
    board, view, heading = widgets.choose_board(contents)
    widgets.describe(board, view)
    places = _filtered(board, view)
    excluded = [place for place in places if place.excluded]
    if competing := [place for place in places if not (place.excluded or place.row.for_reference)]:
        _table(board, competing, view, ranked=board.on_test_data)
    elif not excluded:
        st.info("No strategy on this board passes the filters.")
    if excluded:
        st.caption("**Not ranked**, for the reason in each row.")
        _table(board, excluded, view, ranked=False)
    if references := [place for place in places if place.row.for_reference]:
        st.caption("**For reference**, and not ranked: no training at all, or training on all data so far.")
        _table(board, references, view, ranked=False)
    widgets.downloads(standings(heading, places, view), captions.note(board, view), board.key)
    with st.expander("How to read this board"):
        st.markdown(_RANKS)
        st.markdown("\n".join(f"- **{m.title}.** {m.meaning}" for m in (*view.measures, *COSTS)))
        st.markdown("Marks: " + "; ".join(f"**{mark}** {meaning}" for mark, meaning in MARKS.items()) + ".")


def _filtered(board: Board, view: View) -> list[Standing]:
    places = board.standings(view)
    with st.expander("Filters", any(key in st.query_params for key in ("name", "without"))):
        left, right = st.columns([2, 3])
        with left:
            words = widgets.search("Strategy", "name", "part of a name, or several with commas")
        with right:
            without = widgets.multiselect("Hide rows marked", "without", [*MARKS, "yours", "shipped"])
    wanted = [word.strip().casefold() for word in words.split(",") if word.strip()]

    def passes(place: Standing) -> bool:
        row = place.row
        source = ["shipped" if entry.shipped else "yours" for entry in row.entries[:1]]
        named = not wanted or any(word in row.name.casefold() for word in wanted)
        return named and not set(without) & {*row.marks(view), *source}

    return [place for place in places if passes(place)]


def _table(board: Board, places: Sequence[Standing], view: View, ranked: bool) -> None:
    sheet = standings("", places, view)
    if not ranked:
        sheet = replace(sheet, columns=sheet.columns[1:], rows=[row[1:] for row in sheet.rows])
    home = (st.context.url or "").removesuffix("boards").rstrip("/")
    links = [
        f"{home}/run?{urlencode({'board': board.key, 'view': view.name, 'row': place.row.name})}"
        if place.row.entries
        else None
        for place in places
    ]
    widgets.table(sheet, [place.row.yours for place in places], links)
