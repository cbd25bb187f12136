"""The app's pages. Each function draws the page whose address is its name.

The charting library is slow to import, so only the pages that need it import it.
"""

import streamlit as st

from clbench.config.errors import UserError
from clbench.config.views import View
from clbench.reporting import captions, verdicts
from clbench.reporting.board import Board, Standing
from clbench.reporting.entry import Entry, load_sound_result
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Links
from clbench.reporting.pages.board import background, introduction, ranking
from clbench.reporting.rows import MARKS, BoardRow, numbered

from . import address, widgets
from .address import LINKS
from .index import Contents, index_for
from .overview import overview as overview_page
from .render import chosen, link_button, render

_COMMANDS = {
    "To see what a model that you trained has forgotten:": "clbench measure BASE CHECKPOINT",
    "To find the training that learns most within a limit on forgetting:": (
        "clbench advise --stream my-texts/ --budget 3%"
    ),
}


def overview(contents: Contents) -> None:
    render(overview_page(contents, st.query_params.to_dict(), LINKS))


def boards(contents: Contents) -> None:
    with st.container(horizontal=True):
        board, view, heading = widgets.choose_board(contents)
        places, filters = _filtered(board, view)
    address.record("sort", order := st.query_params.get_all("sort")[:1])
    table = ranking(heading, board, view, LINKS, places, "".join(order), filters)
    render([*introduction(board, view), *table, *background(board, view)])


def _filtered(board: Board, view: View) -> tuple[list[Standing], str]:
    """The rows that pass, and the filters in words."""

    def tags(place: Standing) -> set[str]:
        source = ["shipped" if entry.shipped else "yours" for entry in place.row.entries[:1]]
        return {*place.row.marks(view), *source}

    places = board.standings(view)
    present = set().union(*map(tags, places))
    words = widgets.search("Strategy", "name", "names, with commas between", board.key)
    marks = [mark for mark in (*MARKS, "yours", "shipped") if mark in present]
    without = widgets.multiselect("Hide rows marked", "without", marks, board.key)
    wanted = [word.strip().casefold() for word in words.split(",") if word.strip()]

    def passes(place: Standing) -> bool:
        names = f"{place.row.name} {place.row.about.full_name}".casefold()
        named = not wanted or any(word in names for word in wanted)
        return named and tags(place).isdisjoint(without)

    filters = [f"named {' or '.join(wanted)}"] if wanted else []
    filters += [f"without {mark}" for mark in without]
    return list(filter(passes, places)), ", ".join(filters)


def tradeoffs(contents: Contents) -> None:
    from clbench.reporting.pages.trade_offs import trade_offs

    with st.container(horizontal=True):
        board, view, _ = widgets.choose_board(contents)
        chart = chosen(trade_offs(board, view))
    render([*chart, *map(blocks.caution, captions.cautions(board, view))])
    link_button()


def run(contents: Contents) -> None:
    from clbench.reporting.pages.run import run as run_page

    with st.container(horizontal=True):
        board, view, _ = widgets.choose_board(contents)
        rows = {place.row.name: place.row for place in board.standings(view) if place.row.entries}
        own = next((name for name, row in rows.items() if row.yours), None)
        row = rows[widgets.select("Strategy", "row", {name: name for name in rows}, own)]
        entry = _choose_run(row, with_order=len(board.orders) > 1)
    try:
        render(run_page(load_sound_result(entry.path), view, show_text=True))
    except UserError as error:
        render([blocks.caution(blocks.message(f"This run is not drawn. {error}"))])
    source = "the shipped results" if entry.shipped else str(entry.path)
    method = blocks.link(f"About {entry.run.strategy}", LINKS.strategy(entry.run.strategy))
    render([blocks.small(f"From {source}. ", method)])
    link_button()


def _choose_run(row: BoardRow, with_order: bool) -> Entry:
    entries = dict(zip(address.run_keys(row), row.entries, strict=True))
    labels = {
        key: f"{entry.run.seed} · {' → '.join(entry.run.tasks)}" if with_order else str(entry.run.seed)
        for key, entry in entries.items()
    }
    return entries[widgets.select("Seed and order" if with_order else "Seed", "seed", labels)]


def compare(contents: Contents) -> None:
    from clbench.reporting.pages.pair import pair

    with (line := st.container(horizontal=True)):
        board, view, heading = widgets.choose_board(contents)
    rows = {place.row.name: place.row for place in board.standings(view) if place.row.samples(view)}
    if len(rows) < 2:
        st.info("This board has fewer than two rows with such scores. Run another strategy on its stream.")
        return
    own_first = sorted(rows, key=lambda name: not rows[name].yours)
    with line:
        first = rows[widgets.select("A", "a", {name: name for name in rows}, own_first[0])]
        second = rows[widgets.select("B", "b", {name: name for name in rows if name != first.name})]
    verdict = blocks.verdict(verdicts.of_pair(board, first, second, view))
    cautions = map(blocks.caution, captions.cautions(board, view, [first, second]))
    render([verdict, *cautions, *pair(heading, board, first, second, view)])


def model(contents: Contents) -> None:
    from clbench.reporting.pages.study import study

    if not contents.studies:
        folders = ", ".join(map(str, contents.folders))
        render([blocks.text(f"There are no measurements and no advice in {folders} yet.")])
        render(blocks.command(words, purpose) for purpose, words in _COMMANDS.items())
        return
    studies = {address.study_key(each): each for each in contents.studies}
    titles = dict(zip(studies, numbered(each.title for each in studies.values()), strict=True))
    selected = studies[widgets.select("Result", "result", titles)]
    try:
        render(study(selected, show_text=True))
    except UserError as error:
        render([blocks.caution(blocks.message(f"This result is not drawn. {error}"))])
    render([blocks.small(f"From {selected.path}.")])
    link_button()


def methods(contents: Contents) -> None:
    from .method import method, strategies

    render(method(widgets.select("Strategy", "strategy", strategies(contents)), contents, LINKS))


def papers(contents: Contents) -> None:
    """Only shipped results count here, so that the verdicts are the same for everyone."""
    from . import claims

    shipped = index_for("shipped").contents()
    render(claims.papers(shipped, LINKS if contents.with_shipped else Links()))
