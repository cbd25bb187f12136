"""Compare: two rows of a board, task by task."""

from dataclasses import replace

import streamlit as st

from clbench.boards import captions
from clbench.boards.intervals import formatted
from clbench.boards.tables import head_to_head

from .. import charts, widgets
from ..index import Contents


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

    sheet, gap = head_to_head(heading, board, first, second, view), board.difference(first, second, view)
    better, worse = (first, second) if gap.mean * view.score.sign > 0 else (second, first)
    size = formatted(view.score, replace(gap, mean=abs(gap.mean)))
    verdict = f"{better.name} is better than {worse.name}"
    if not gap.excludes_zero:
        verdict = f"{first.name} and {second.name} cannot be told apart"
    with st.container(border=True):
        st.text(f"{verdict}: their {view.score.title} differs by {size}.")
    for caution in captions.cautions(board, view, [first, second]):
        st.info(caution)
    st.caption(
        f"{view.per_task} Runs: {len(first.entries) or 'none'} of A, {len(second.entries) or 'none'} of B. "
        f"The 95% intervals are paired over test rows{' and runs' * (first.pairs == second.pairs)}. "
        "Each stands alone: unlike ranks, it does not allow for the number of rows or tasks."
    )
    widgets.table(sheet)
    side = "right" if view.score.higher_is_better else "left"
    charts.draw(charts.differences(sheet, f"A − B (A is better to the {side})"))
    widgets.downloads(sheet, captions.note(board, view, [first, second]), f"{board.key}-pair")
