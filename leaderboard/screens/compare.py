"""Compare: two rows of a board, task by task."""

import streamlit as st

from clbench.reporting import captions, verdicts
from clbench.reporting.pages import blocks
from clbench.reporting.pages.pair import pair

from .. import widgets
from ..index import Contents
from ..render import render


def show(contents: Contents) -> None:
    board, view, heading = widgets.choose_board(contents)
    rows = {place.row.name: place.row for place in board.standings(view) if place.row.samples(view)}
    if len(rows) < 2:
        st.info("This board has fewer than two rows with such scores. Run another strategy on its stream.")
        return
    own_first = sorted(rows, key=lambda name: not rows[name].yours)
    left, right = st.columns(2)
    with left:
        first = rows[widgets.select("A", "a", {name: name for name in rows}, own_first[0])]
    with right:
        second = rows[widgets.select("B", "b", {name: name for name in rows if name != first.name})]
    verdict = blocks.verdict(verdicts.of_pair(board, first, second, view))
    cautions = map(blocks.caution, captions.cautions(board, view, [first, second]))
    render([verdict, *cautions, *pair(heading, board, first, second, view)])
