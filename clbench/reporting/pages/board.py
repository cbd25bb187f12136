"""The parts of a board's page."""

from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup

from clbench.config.views import COSTS, View
from clbench.reporting import captions, families, verdicts
from clbench.reporting.board import Board, Standing
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Downloads, Links, Page, link, tag
from clbench.reporting.pages.ranked_chart import Axis
from clbench.reporting.rows import MARKS
from clbench.reporting.table import Table
from clbench.reporting.tables import RANK_MEANING, WORST_ORDER, in_order, standings

_HOW_TO_READ = (
    f"± is half the 95% interval of the mean over a row's runs. {RANK_MEANING} Rows marked ref. are for "
    "reference: the untrained model, always guessing the commonest class, or training on all data so far."
)
_ALWAYS_SHOWN = 3
"""The rank, the strategy and the score are the first columns of a table of standings."""


def introduction(board: Board, view: View) -> Page:
    yield blocks.verdict(verdicts.of_board(board, view))
    yield blocks.small(f"{captions.purpose(board)} {view.meaning} {captions.ranking(view)}")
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
    if remarks:
        yield blocks.caution(" ".join(remarks))
    uniform = _uniform_columns(table, places)
    yield _table(table, list(uniform), board, view, links, places, order)
    yield blocks.legend(place.row.about.family for place in places)
    if shared := [f"{name} {cell}" for name, cell in uniform.items() if cell not in ("", "-")]:
        yield blocks.small(f"The same in every row: {', '.join(shared)}.")
    downloaded = replace(table, title=f"{title} · {filters}") if filters else table
    yield Downloads(downloaded, " ".join([*remarks, captions.note(board, view)]), file_name)


def _uniform_columns(table: Table, places: Sequence[Standing]) -> dict[str, str]:
    """The columns that tell no rows apart, each with its one value. Untrained rows have many blanks."""
    trained = [cells for cells, place in zip(table.rows, places, strict=True) if place.row.entries]
    found = {}
    for column, name in enumerate(table.header[_ALWAYS_SHOWN:], _ALWAYS_SHOWN):
        of_trained = {cells[column] for cells in trained}
        others = {cells[column] for cells in table.rows} - of_trained - {"", "-"}
        if len(of_trained) == 1 and not others and (len(trained) > 1 or of_trained <= {"", "-"}):
            found[name] = of_trained.pop()
    return found


def _table(
    table: Table,
    left_out: Sequence[str],
    board: Board,
    view: View,
    links: Links,
    places: Sequence[Standing],
    order: str,
) -> Markup:
    """Adds links, a bar for each score and the strategies' full names."""
    scores = {row: found.mean for row in board.rows if (found := row.estimate(view.score, view))}
    kept = [column for column, name in enumerate(table.header) if name not in left_out][_ALWAYS_SHOWN:]
    axis, lines = Axis.over(scores.values() or [0], view.score), []
    for place, cells in zip(places, table.rows, strict=True):
        row, (rank, name, score) = place.row, cells[:_ALWAYS_SHOWN]
        length = axis.percent(scores[row]) if row in scores else 0
        bar = f"--family:{families.colour(row.about.family)};--length:{length:.0f}%"
        lines.append(
            [
                rank,
                blocks.family_dot(row.about.family)
                + link(name, links.run(board, view, row) if row.entries else None),
                tag("strong", score, class_="bar", style=bar),
                tag("span", row.about.full_name if row.entries else "", title=row.about.idea),
                *(cells[column] for column in kept),
            ]
        )
    header = [*table.header[:_ALWAYS_SHOWN], *(table.header[column] for column in kept)]
    heads = [_head(name, table.meanings[name], view, links, order) for name in header]
    header.insert(_ALWAYS_SHOWN, "Method")
    heads.insert(_ALWAYS_SHOWN, Markup("Method"))
    yours = {index for index, place in enumerate(places) if place.row.yours}
    return tag("div", blocks.table(replace(table, header=header, rows=lines), heads, yours), class_="board")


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
    yield blocks.heading("About this board")
    yield blocks.text(f"{captions.protocol(board)} {captions.tuning(board)}")
    yield from (blocks.command(words, purpose) for purpose, words in captions.commands(board).items())
    meanings = {measure.title: measure.meaning for measure in (*view.measures, *COSTS)}
    meanings |= {mark: f"The strategy {meaning}." for mark, meaning in MARKS.items()}
    yield blocks.details(
        "Columns and marks",
        blocks.text(_HOW_TO_READ),
        blocks.bullets(tag("strong", f"{word}. ") + meaning for word, meaning in meanings.items()),
    )
