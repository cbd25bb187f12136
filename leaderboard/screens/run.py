"""A run: everything that one result holds."""

import streamlit as st

from clbench.config.errors import UserError
from clbench.reporting.entry import Entry
from clbench.reporting.pages import blocks
from clbench.reporting.pages.run import run
from clbench.reporting.rows import BoardRow
from clbench.reporting.sound import load_sound_result

from .. import address, widgets
from ..address import LINKS
from ..index import Contents
from ..render import link_button, render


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
        render(run(load_sound_result(entry.path), view, show_text=True))
    except UserError as error:
        render([blocks.caution(f"This run is not drawn. {error}")])
    source = "the shipped results" if entry.shipped else str(entry.path)
    method = blocks.link(f"About {entry.run.strategy}", LINKS.strategy(entry.run.strategy))
    render([blocks.small(f"From {source}. ", method)])
    link_button()


def _choose_run(row: BoardRow, with_order: bool) -> Entry:
    entries = dict(zip(address.run_keys(row), row.entries, strict=True))
    labels = {
        key: str(entry.run.seed) + f" · {' → '.join(entry.run.tasks)}" * with_order
        for key, entry in entries.items()
    }
    return entries[widgets.select("Seed and order" if with_order else "Seed", "seed", labels)]
