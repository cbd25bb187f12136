"""The tables of a board, for the app, the terminal and the downloads alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from clbench.boards.board import Board, Standing
from clbench.boards.intervals import Estimate, over_seeds
from clbench.boards.rows import BoardRow
from clbench.protocol.errors import UserError
from clbench.protocol.views import COSTS, View
from clbench.results.outcome import Shares, score
from clbench.results.table import Table

Cell = str | int | Estimate | None
Value = str | float | None


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str = ""
    decimals: int = 0
    has_margin: bool = False

    @property
    def margin_title(self) -> str:
        return f"{self.title} ±95%"


@dataclass(frozen=True)
class Sheet:
    """A table whose figures are still numbers."""

    title: str
    columns: list[Column]
    rows: list[list[Cell]]
    set_apart_from: int | None = None
    """The first of the rows that are only for reference."""
    label_columns: int = 1

    def as_text(self) -> Table:
        cells = [[_text(*pair) for pair in zip(row, self.columns, strict=True)] for row in self.rows]
        header = [column.title for column in self.columns]
        return Table(self.title, header, cells, set(), self.set_apart_from, self.label_columns)

    def as_values(self) -> dict[str, list[Value]]:
        """By column, with each margin in a column of its own."""
        values: dict[str, list[Value]] = {}
        for index, column in enumerate(self.columns):
            cells = [row[index] for row in self.rows]
            values[column.title] = [cell.mean if isinstance(cell, Estimate) else cell for cell in cells]
            if column.has_margin:
                values[column.margin_title] = [getattr(cell, "margin", None) for cell in cells]
        return values


def standings(title: str, places: Sequence[Standing], view: View) -> Sheet:
    first, *others = (Column(m.title, m.meaning, m.decimals, has_margin=True) for m in view.measures)
    columns = [
        Column("Rank", "Shared with the best row of a group, unless the two can be told apart."),
        Column("Strategy", "With the settings that differ from its defaults."),
        first,
        Column("Runs", "One for each seed."),
        *others,
        Column("Marks", "What the strategy takes beyond the new task's data."),
        *(Column(cost.title, cost.meaning, cost.decimals) for cost in COSTS),
    ]
    rows: list[list[Cell]] = [
        [
            "ref." if place.row.for_reference else place.rank,
            place.row.name,
            place.row.estimate(view.score, view),
            len(place.row.entries) or None,
            *(place.row.estimate(measure, view) for measure in view.measures[1:]),
            ", ".join(place.row.marks(view)),
            *(place.row.estimate(measure, view) for measure in COSTS),
        ]
        for place in places
    ]
    apart = next((index for index, place in enumerate(places) if place.row.for_reference), None)
    return Sheet(title, columns, rows, apart, label_columns=2)


def head_to_head(title: str, board: Board, first: BoardRow, second: BoardRow, view: View) -> Sheet:
    """A line for each scored set, and a last one for the board's score."""
    for row in (first, second):
        if not row.samples(view):
            raise UserError(f"'{row.name}' has no {view.name} scores.")
    measure, overall = view.score, board.shares(view)
    columns = [
        Column("Task"),
        Column("A", "Mean over its seeds.", measure.decimals),
        Column("B", "Mean over its seeds.", measure.decimals),
        Column("A − B", "Paired over test rows, and allowing for seeds.", measure.decimals, True),
        Column("Better"),
    ]

    def line(name: str, shares: Shares) -> list[Cell]:
        means = [over_seeds(score(run, shares) for run in row.samples(view)) for row in (first, second)]
        gap = board.difference(first, second, view, shares)
        winner = first if gap.mean * measure.sign > 0 else second
        return [name, *means, gap, winner.name if gap.excludes_zero else "cannot tell"]

    rows = [*(line(name, {name: 1.0}) for name in overall), line(f"all ({measure.title})", overall)]
    caption = f"{title}. A is {first.name}, B is {second.name}. {view.per_task}"
    return Sheet(caption, columns, rows, set_apart_from=len(rows) - 1)


def _text(cell: Cell, column: Column) -> str:
    if not isinstance(cell, Estimate):
        return "-" if cell is None else str(cell)
    return cell.formatted(column.decimals, column.has_margin)
