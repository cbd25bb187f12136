"""Boards: the strategies of one protocol, ranked."""

import streamlit as st

from clbench.config.views import View
from clbench.reporting.board import Board, Standing
from clbench.reporting.pages.board import background, introduction, ranking
from clbench.reporting.rows import MARKS

from .. import address, widgets
from ..address import LINKS
from ..index import Contents
from ..render import render


def show(contents: Contents) -> None:
    board, view, heading = widgets.choose_board(contents)
    render(introduction(board, view))
    places, filters = _filtered(board, view)
    address.record("sort", order := st.query_params.get_all("sort")[:1])
    render(ranking(heading, board, view, LINKS, places, "".join(order), filters))
    render(background(board, view))


def _filtered(board: Board, view: View) -> tuple[list[Standing], str]:
    """The rows that pass, and the filters in words."""

    def tags(place: Standing) -> set[str]:
        source = ["shipped" if entry.shipped else "yours" for entry in place.row.entries[:1]]
        return {*place.row.marks(view), *source}

    places = board.standings(view)
    present = set().union(*map(tags, places))
    left, right = st.columns([2, 3])
    with left:
        words = widgets.search("Strategy", "name", "part of a name, or several with commas", board.key)
    with right:
        marks = [mark for mark in (*MARKS, "yours", "shipped") if mark in present]
        without = widgets.multiselect("Hide rows marked", "without", marks, board.key)
    wanted = [word.strip().casefold() for word in words.split(",") if word.strip()]

    def passes(place: Standing) -> bool:
        named = not wanted or any(word in place.row.name.casefold() for word in wanted)
        return named and tags(place).isdisjoint(without)

    filters = [f"named {' or '.join(wanted)}"] * bool(wanted) + [f"without {mark}" for mark in without]
    return list(filter(passes, places)), ", ".join(filters)
