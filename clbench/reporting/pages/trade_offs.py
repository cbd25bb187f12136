"""Which rows of a board no other beats on two counts at once."""

from functools import partial

from clbench.config.views import QUESTIONS, SECONDS, STORED, TOKENS, Measure, View
from clbench.reporting.board import Board
from clbench.reporting.pages.blocks import Choice, Figure, Page, caution
from clbench.reporting.pages.retention import by_age
from clbench.reporting.rows import BoardRow
from clbench.reporting.scatter import Point, front, trade_off
from clbench.results.about import PLAIN_TRAINING


def trade_offs(board: Board, view: View) -> Choice:
    axes = {
        "Learning against forgetting": (view.forgetting, view.learning),
        "Score against storage": (STORED, view.score),
        "Score against tokens": (TOKENS, view.score),
        "Score against time": (SECONDS, view.score),
    }
    charts = {title: partial(_chart, board, view, title, *pair) for title, pair in axes.items()}
    if view is QUESTIONS and len(board.run.tasks) > 1:
        return Choice("Chart", "chart", {"Retention by a fact's age": partial(_retention, board), **charts})
    return Choice("Chart", "chart", charts)


def all_trade_offs(board: Board, view: View) -> Page:
    """For a static page, where nothing can be chosen."""
    for chart in trade_offs(board, view).options.values():
        yield from chart()


def _retention(board: Board) -> Page:
    rows = [place.row for place in board.scored(QUESTIONS)]
    orders = {row: [pair.order for pair in row.pairs] for row in rows}
    yield by_age({row.name: list(zip(orders[row], row.samples(QUESTIONS), strict=True)) for row in rows})


def _chart(board: Board, view: View, title: str, across: Measure, up: Measure) -> Page:
    # A row of another protocol may have had an easier one, so it must not push a ranked row off the front.
    unranked = {place.row for place in board.standings(view) if place.excluded and board.ranked(view)}
    plain = board.plain_training(view)

    def label(row: BoardRow) -> str:
        if row is plain:
            return f"{row.name} ({PLAIN_TRAINING})"
        return f"{row.name} (not ranked)" if row in unranked else row.name

    points = [
        Point(
            label(row),
            x,
            y,
            row.about,
            competes=not (row.for_reference or row in unranked),
            stands_out=row.yours or row.for_reference or row is plain,
        )
        for row in board.rows
        if (x := row.estimate(across, view)) and (y := row.estimate(up, view))
    ]
    if not points:
        yield caution(f"No row has both {across.title} and {up.title}.")
        return
    best = front(points, across.sign, up.sign)
    names = ", ".join(point.name for point in best) or "none"
    caption = f"The line joins the rows that no other beats on both axes: {names}."
    yield Figure(title, trade_off(points, best, across, up, log_x=across == STORED), caption, large=True)
