"""Two rows of a board, task by task."""

from dataclasses import replace

from clbench.config.views import View
from clbench.reporting import captions, charts
from clbench.reporting.board import Board
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Downloads, Figure, Page
from clbench.reporting.rows import BoardRow
from clbench.reporting.tables import head_to_head


def pair(title: str, board: Board, first: BoardRow, second: BoardRow, view: View) -> Page:
    """The table and the chart of `first` minus `second`. `title` heads the table's downloads."""
    table = head_to_head(title, board, first, second, view)
    yield blocks.introduced(first.about, "A: ")
    yield blocks.introduced(second.about, "B: ")
    yield blocks.table(replace(table, title=f"A is {first.name}, B is {second.name}"))
    yield blocks.small(f"{view.per_task} ± is half the 95% interval of a difference.")
    yield Downloads(
        table, captions.note(board, view, [first, second]), f"{title} {first.name} against {second.name}"
    )
    lines = zip(table.values["Task"], table.values["A − B"], table.values["A − B ±95%"], strict=True)
    gaps = [
        charts.Interval(name, gap, gap - (margin or 0), gap + (margin or 0)) for name, gap, margin in lines
    ]
    side = "right" if view.score.higher_is_better else "left"
    yield Figure("A − B, with its interval", charts.intervals(gaps, f"A is better to the {side}"))
