"""The parts of a board's page, and the links that lead to and from it."""

from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup

from clbench.config.views import COSTS, View
from clbench.reporting import captions, verdicts
from clbench.reporting.board import Board, Standing
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Downloads, Page, link, tag
from clbench.reporting.rows import MARKS, BoardRow
from clbench.reporting.tables import RANK_MEANING, WORST_ORDER, in_order, standings

_RANKS = (
    f"± is half the 95% interval of the mean over a row's runs; one run has none. {RANK_MEANING} "
    "Filters and sorting do not change ranks."
)
_REFERENCES = (
    "Rows marked ref. are for reference: no training at all, always guessing the commonest class of the test "
    "rows, or training on all data so far."
)


class Links:
    """The addresses of other pages. A report stands alone, so by default there are none."""

    def board(self, board: Board) -> str | None:
        return None

    def run(self, board: Board, view: View, row: BoardRow, number: int = 0) -> str | None:
        """`number` is the run's position among the row's entries."""
        return None

    def strategy(self, name: str) -> str | None:
        return None

    def sorted_by(self, order: str) -> str | None:
        """The current page, with its table sorted as `tables.in_order` reads `order`."""
        return None


def introduction(board: Board, view: View) -> Page:
    yield blocks.verdict(verdicts.of_board(board, view))
    ranked_by = tag("strong", captions.ranking(view))
    sentences = [captions.purpose(board), ranked_by, view.score.meaning, view.meaning, captions.tuning(board)]
    yield blocks.text(blocks.joined(" ", sentences))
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
    """The table of `places`, which are some or all of the board's standings, and its downloads.

    `order` names the column to sort by, as `in_order` takes it. `filters` says which rows were left out.
    """
    places = in_order(places, view, order)
    table, file_name, remarks = standings(title, places, view), f"{title} {filters}", []
    if filters:
        remarks.append(f"Showing {len(places):,} of {len(board.rows):,} rows: {filters}.")
    if (column := order.removeprefix("-")) in table.header:
        descending = order.startswith("-")
        remarks.append(f"Sorted by {column}, {'descending' if descending else 'ascending'}.")
        file_name += f" by {column} descending" if descending else f" by {column}"
        table = replace(table, rule_before=None)
    downloaded = replace(table, title=f"{title} · {filters}") if filters else table
    yield Downloads(downloaded, " ".join([*remarks, captions.note(board, view)]), file_name)
    if remarks:
        yield blocks.caution(" ".join(remarks))
    linked = [
        [rank, link(name, links.run(board, view, place.row)) if place.row.entries else name, *figures]
        for place, (rank, name, *figures) in zip(places, table.rows, strict=True)
    ]
    heads = [_head(name, table.meanings[name], view, links, order) for name in table.header]
    yours = {index for index, place in enumerate(places) if place.row.yours}
    yield blocks.table(replace(table, rows=linked), heads, yours)


def _head(column: str, meaning: str, view: View, links: Links, order: str) -> Markup:
    """A column's name as a link. A click sorts best first, and a second one the other way."""
    title = view.score.title if column == WORST_ORDER else column
    higher = any(measure.title == title and measure.higher_is_better for measure in view.measures)
    first, second = (f"-{column}", column) if higher else (column, f"-{column}")
    arrow = {column: " ▲", f"-{column}": " ▼"}.get(order, "")
    return tag(
        "span", link(column, links.sorted_by(second if order == first else first)), arrow, title=meaning
    )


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
