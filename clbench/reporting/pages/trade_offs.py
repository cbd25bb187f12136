"""Which rows of a board no other beats on two counts at once."""

from functools import partial

from clbench.config.views import SECONDS, STORED, TOKENS, Measure, View
from clbench.reporting.board import Board
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Choice, Figure, Page
from clbench.reporting.rows import BoardRow
from clbench.reporting.scatter import REFERENCE, UNRANKED, Point, front, trade_off

HOW_TO_READ = (
    "The line is the Pareto front: the points whose means no other beats on both axes. Their names are bold. "
    "Marks in one place are drawn as rings around each other."
)


def trade_offs(board: Board, view: View) -> Page:
    places = board.standings(view)
    # A row of another protocol may have had an easier one, so it must not push a ranked row off the front.
    unranked = {place.row for place in places if place.excluded} if board.ranked(view) else set()

    def aside(row: BoardRow) -> str:
        if row.for_reference:
            return REFERENCE
        return UNRANKED if row in unranked else ""

    def points(across: Measure, up: Measure) -> list[Point]:
        return [
            Point(row.name, x, y, "yours" if row.yours else "", aside(row))
            for row in board.rows
            if (x := row.estimate(across, view)) and (y := row.estimate(up, view))
        ]

    def figure(title: str, across: Measure, up: Measure) -> Figure:
        best = front(found := points(across, up), across.sign, up.sign)
        chart = trade_off(found, best, across, up, log_x=across == STORED)
        return Figure(title, chart, f"On the front: {', '.join(point.name for point in best) or 'none'}")

    yield blocks.small(HOW_TO_READ)
    if points(view.forgetting, view.learning):
        yield figure("Learning against forgetting", view.forgetting, view.learning)
    else:
        yield blocks.caution(f"No row has both {view.forgetting.title} and {view.learning.title}.")
    if points(STORED, view.score):
        yield figure("Score against storage", STORED, view.score)
        costs = {"tokens": TOKENS, "time": SECONDS}
        options = {
            name: partial(iter, [figure("Score against compute", cost, view.score)])
            for name, cost in costs.items()
        }
        yield Choice("Compute as", "compute", options)
