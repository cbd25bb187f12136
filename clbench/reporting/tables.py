"""The tables of a board, for the app, the terminal and the downloads alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from clbench.config.errors import UserError
from clbench.config.views import COSTS, Measure, View
from clbench.reporting.board import Board, Standing
from clbench.reporting.intervals import Estimate, over_seeds
from clbench.reporting.rows import BoardRow
from clbench.results.outcome import Shares, score
from clbench.results.table import Table

Cell = str | int | Estimate | None
Value = str | float | None

_REFERENCE = "ref."
ORDER_SD = "Order SD"
ORDER_SD_MEANING = "The standard deviation of a row's mean scores in each order."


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
    """The first of the rows that are excluded, or only for reference."""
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
    """Orders, tuned settings and reasons for having no rank get columns only where some row has them."""
    rows = [place.row for place in places]

    def measured(measure: Measure, has_margin: bool) -> tuple[Column, list[Cell]]:
        column = Column(measure.title, measure.meaning, measure.decimals, has_margin)
        return column, [row.estimate(measure, view) for row in rows]

    def if_any(column: Column, cells: list[Cell]) -> list[tuple[Column, list[Cell]]]:
        return [(column, cells)] * any(cells)

    of_orders: list[tuple[Column, list[Cell]]] = [
        (
            Column("Orders", "How many orders of the tasks its runs cover."),
            [len(row.orders) or None for row in rows],
        ),
        (
            Column(ORDER_SD, ORDER_SD_MEANING, view.score.decimals),
            [row.spread_over_orders(view) for row in rows],
        ),
    ]
    columns: list[tuple[Column, list[Cell]]] = [
        (
            Column("Rank", "Shared with the best row of a group, unless the two can be told apart."),
            [_REFERENCE if place.row.for_reference else place.rank for place in places],
        ),
        (Column("Strategy", "With the settings that were changed by hand."), [row.name for row in rows]),
        measured(view.score, has_margin=True),
        (Column("Runs", "One for each pair of order and seed."), [len(row.entries) or None for row in rows]),
        *of_orders * (len({pair.order for row in rows for pair in row.pairs}) > 1),
        *if_any(Column("Unranked", "Why the row has no rank."), [place.excluded for place in places]),
        *(measured(measure, has_margin=True) for measure in view.measures[1:]),
        *if_any(Column("Tuned", "The settings of its best trial."), [row.tuned_settings() for row in rows]),
        (
            Column("Marks", "What the strategy takes beyond the new task's data."),
            [", ".join(row.marks(view)) for row in rows],
        ),
        *(measured(cost, has_margin=False) for cost in COSTS),
    ]
    lines = [list(line) for line in zip(*(cells for _, cells in columns), strict=True)]
    apart = next((i for i, place in enumerate(places) if place.excluded or place.row.for_reference), None)
    return Sheet(title, [column for column, _ in columns], lines, apart or None, label_columns=2)


def in_order(places: Sequence[Standing], view: View, order: str) -> list[Standing]:
    """By the column of `standings` that `order` names, descending after a minus. Empty cells come last."""
    column = standings("", places, view).as_values().get(order.removeprefix("-")) if order else None
    if not column:
        return list(places)
    keys = [
        None if cell in ("", _REFERENCE) else cell.casefold() if isinstance(cell, str) else cell
        for cell in column
    ]
    known = [(key, place) for key, place in zip(keys, places, strict=True) if key is not None]
    known.sort(key=itemgetter(0), reverse=order.startswith("-"))
    return [place for _, place in known] + [
        place for key, place in zip(keys, places, strict=True) if key is None
    ]


def head_to_head(title: str, board: Board, first: BoardRow, second: BoardRow, view: View) -> Sheet:
    """A line for each scored set, in the order of the first run, and a last one for the board's score."""
    for row in (first, second):
        if not row.samples(view):
            raise UserError(f"'{row.name}' has no {view.name} scores.")
    measure, overall = view.score, board.shares(view)
    run = (first.entries or second.entries)[0].run

    def line(name: str, shares: Shares) -> list[Cell]:
        means = [over_seeds(score(run, shares) for run in row.samples(view)) for row in (first, second)]
        gap = board.difference(first, second, view, shares)
        winner = first if gap.mean * measure.sign > 0 else second
        return [name, *means, gap, winner.name if gap.excludes_zero else "cannot tell"]

    names = [name for name in (*run.tasks, *run.general) if name in overall]
    rows = [*(line(name, {name: 1.0}) for name in names), line(f"all ({measure.title})", overall)]
    decimals = max(gap.telling_decimals(measure.decimals) for *_, gap, _ in rows if isinstance(gap, Estimate))
    columns = [
        Column("Task"),
        Column("A", "Mean over its runs.", decimals),
        Column("B", "Mean over its runs.", decimals),
        Column("A − B", "Paired over test rows, and allowing for orders and seeds.", decimals, True),
        Column("Better"),
    ]
    caption = f"{title}. A is {first.name}, B is {second.name}. {view.per_task}"
    return Sheet(caption, columns, rows, set_apart_from=len(rows) - 1)


def _text(cell: Cell, column: Column) -> str:
    if not isinstance(cell, Estimate):
        return "-" if cell is None else str(cell)
    return cell.formatted(column.decimals, column.has_margin)
