"""The parts of a board's page."""

from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup

from clbench.config.views import COSTS, View
from clbench.reporting import captions, verdicts
from clbench.reporting.board import Board, Standing
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Downloads, Page, link, tag
from clbench.reporting.pages.links import Links
from clbench.reporting.rows import MARKS
from clbench.reporting.tables import Column, in_order, standings

_RANKS = (
    "± is half the 95% interval of the mean over a row's runs; one run has none. A row shares the rank of "
    "the best row of its group unless both Games and Howell's test and Tukey's tell them apart at 5%. They "
    "allow for orders and seeds, the choice of test rows, and the number of rows. Neighbours in two groups "
    "may still be too close to call. Filters and sorting do not change ranks."
)
_REFERENCES = "Rows marked ref. are for reference: no training at all, or training on all data so far."


def introduction(board: Board, view: View) -> Page:
    yield blocks.verdict(verdicts.of_board(board, view))
    yield blocks.text(
        captions.purpose(board),
        " ",
        tag("strong", captions.ranking(view)),
        " ",
        view.score.meaning,
        " ",
        view.meaning,
        " ",
        captions.tuning(board),
    )
    yield from map(blocks.caution, captions.cautions(board, view))


def ranking(
    title: str,
    board: Board,
    view: View,
    links: Links,
    places: Sequence[Standing],
    order: str = "",
    filters: str = "",
) -> Page:
    """The table of `places` and its downloads. `filters` says in words which rows were left out."""
    places = in_order(places, view, order)
    shown = [f"Showing {len(places):,} of {len(board.rows):,} rows: {filters}."] * bool(filters)
    sheet = standings(title, places, view)
    if is_sorted := order.removeprefix("-") in [column.title for column in sheet.columns]:
        shown.append(
            f"Sorted by {order.removeprefix('-')}, {'descending' if order[0] == '-' else 'ascending'}."
        )
        sheet = replace(sheet, set_apart_from=None)
    name = " ".join([title, filters, *[f"by {order}" + " descending" * order.startswith("-")] * is_sorted])
    yield Downloads(
        replace(sheet, title=" · ".join([title, *[filters] * bool(filters)])),
        " ".join([*shown, captions.note(board, view)]),
        name,
    )
    if shown:
        yield blocks.caution(" ".join(shown))
    names = {
        (index, 1): link(place.row.name, links.run(board, view, place.row))
        for index, place in enumerate(places)
        if place.row.entries
    }
    heads = [_head(column, view, links, order) for column in sheet.columns]
    yield blocks.table(sheet.as_text(), names, heads, ["yours" * place.row.yours for place in places])


def _head(column: Column, view: View, links: Links, order: str) -> Markup:
    """A click sorts best first, and a second one the other way."""
    higher = {measure.title: measure.higher_is_better for measure in view.measures}.get(column.title, False)
    first, second = (f"-{column.title}", column.title) if higher else (column.title, f"-{column.title}")
    arrow = {column.title: " ▲", f"-{column.title}": " ▼"}.get(order, "")
    name = link(column.title, links.sorted_by(second if order == first else first))
    return tag("span", name, arrow, title=column.meaning)


def background(board: Board, view: View) -> Page:
    yield blocks.heading("Enter it, or repeat it")
    yield from (blocks.command(words, purpose) for purpose, words in captions.commands(board).items())
    yield blocks.text(captions.protocol(board))
    meanings = {measure.title: measure.meaning for measure in (*view.measures, *COSTS)}
    meanings |= {mark: f"A mark: the strategy {meaning}." for mark, meaning in MARKS.items()}
    yield blocks.details(
        "How to read this board",
        blocks.text(_RANKS, " ", _REFERENCES),
        blocks.bullets(tag("strong", f"{word}. ") + meaning for word, meaning in meanings.items()),
    )
