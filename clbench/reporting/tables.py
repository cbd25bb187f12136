"""The tables of a board, for the app, the terminal and the downloads alike."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from clbench.config.errors import UserError
from clbench.config.views import COSTS, Measure, View
from clbench.reporting.board import Board, Standing
from clbench.reporting.rows import BoardRow
from clbench.reporting.table import Table, estimate_text, rank_text
from clbench.results.differences import mean_values
from clbench.results.intervals import Estimate, over_seeds
from clbench.results.outcome import score
from clbench.results.ranking import Rank

_RANK = "Rank"
_REFERENCE = "ref."
ORDER_SD = "Order SD"
ORDER_SD_MEANING = "The standard deviation of a row's mean scores in each order."
WORST_ORDER = "Worst order"
WORST_ORDER_MEANING = "A row's mean score in the order that suits it least."
RANK_MEANING = (
    "A rank is a place by score, and the range beside it holds the places that the evidence allows. "
    "The range is built from single comparisons of two rows, each at 95%."
)
_Cell = str | int | Estimate | Rank | None


class _Column(NamedTuple):
    title: str
    cells: Sequence[_Cell]
    meaning: str = ""
    decimals: int = 0
    has_margin: bool = False

    def texts(self) -> list[str]:
        def text(cell: _Cell) -> str:
            if isinstance(cell, Rank):
                return rank_text(cell)
            if isinstance(cell, str | int):
                return str(cell)
            return estimate_text(cell, self.decimals, self.has_margin)

        return list(map(text, self.cells))

    def values(self) -> dict[str, list[Any]]:
        """The unrounded cells by their column's title. Margins and the ends of ranges get their own."""
        if self.title == _RANK:
            return {
                _RANK: [cell.place if isinstance(cell, Rank) else cell for cell in self.cells],
                "Best rank": [getattr(cell, "best", None) for cell in self.cells],
                "Worst rank": [getattr(cell, "worst", None) for cell in self.cells],
            }
        found = {self.title: [cell.mean if isinstance(cell, Estimate) else cell for cell in self.cells]}
        if self.has_margin:
            found[f"{self.title} ±95%"] = [getattr(cell, "margin", None) for cell in self.cells]
        return found


def _table(title: str, columns: Sequence[_Column], rule_before: int | None, label_columns: int) -> Table:
    return Table(
        title,
        [column.title for column in columns],
        [list(row) for row in zip(*(column.texts() for column in columns), strict=True)],
        rule_before=rule_before,
        label_columns=label_columns,
        meanings={column.title: column.meaning for column in columns},
        values={name: cells for column in columns for name, cells in column.values().items()},
    )


def standings(title: str, places: Sequence[Standing], view: View) -> Table:
    """A line for each of `places`, with the measures of `view` and the costs.

    Orders, tuned settings and reasons for having no rank get columns only where some row has them.
    """
    rows = [place.row for place in places]

    def measured(measure: Measure, has_margin: bool) -> _Column:
        cells = [row.estimate(measure, view) for row in rows]
        return _Column(measure.title, cells, measure.meaning, measure.decimals, has_margin)

    ranks = [_REFERENCE if place.row.for_reference else place.rank for place in places]
    columns = [
        _Column(_RANK, ranks, RANK_MEANING),
        _Column("Strategy", [row.name for row in rows], "With the settings that were changed by hand."),
        measured(view.score, has_margin=True),
        _Column("Runs", [len(row.entries) or None for row in rows], "One for each pair of order and seed."),
    ]
    if len({pair.order for row in rows for pair in row.pairs}) > 1:
        orders = [len(row.orders) or None for row in rows]
        worst = [row.worst_order(view) for row in rows]
        spreads = [row.spread_over_orders(view) for row in rows]
        columns.append(_Column("Orders", orders, "How many orders of the tasks its runs cover."))
        columns.append(_Column(WORST_ORDER, worst, WORST_ORDER_MEANING, view.score.decimals))
        columns.append(_Column(ORDER_SD, spreads, ORDER_SD_MEANING, view.score.decimals))
    if any(reasons := [place.excluded for place in places]):
        columns.append(_Column("Unranked", reasons, "Why the row has no rank."))
    columns += [measured(measure, has_margin=True) for measure in view.measures[1:]]
    if any(tuned := [row.tuned_settings() for row in rows]):
        columns.append(_Column("Tuned", tuned, "The settings of its best trial."))
    marks = [", ".join(row.marks(view)) for row in rows]
    columns.append(_Column("Marks", marks, "What the strategy takes beyond the new task's data."))
    columns += [measured(cost, has_margin=False) for cost in COSTS]
    apart = next((i for i, place in enumerate(places) if place.excluded or place.row.for_reference), None)
    return _table(title, columns, rule_before=apart or None, label_columns=2)


def in_order(places: Sequence[Standing], view: View, order: str) -> list[Standing]:
    """Sorts by the column of `standings` that `order` names, descending after a minus. Blanks come last."""
    column = standings("", places, view).values.get(order.removeprefix("-")) if order else None
    if not column:
        return list(places)
    filled, blank = [], []
    for cell, place in zip(column, places, strict=True):
        if cell in (None, "", _REFERENCE):
            blank.append(place)
        else:
            filled.append((cell.casefold() if isinstance(cell, str) else cell, place))
    filled.sort(key=itemgetter(0), reverse=order.startswith("-"))
    return [place for _, place in filled] + blank


def head_to_head(
    title: str, board: Board, first: BoardRow, second: BoardRow, view: View, by_example: bool = False
) -> Table:
    """Two rows of `board`, with a line for each task or general text and a last one for the board's score.

    `by_example` adds the share of scored examples on which each row does worse than the other.
    """
    for row in (first, second):
        if not row.samples(view):
            raise UserError(f"'{row.name}' has no {view.name} scores.")
    measure, overall = view.score, board.shares(view)
    run = (first.entries or second.entries)[0].run
    names = [name for name in (*run.tasks, *run.general) if name in overall]
    weightings = [*({name: 1.0} for name in names), overall]
    gaps = [board.difference(first, second, view, shares) for shares in weightings]
    decimals = max(gap.decimals_needed(measure.decimals) for gap in gaps)

    def means(row: BoardRow) -> list[Estimate | None]:
        return [over_seeds(score(run, shares) for run in row.samples(view)) for shares in weightings]

    def better(gap: Estimate) -> str:
        if not gap.excludes_zero:
            return "cannot tell"
        return first.name if gap.mean * measure.sign > 0 else second.name

    def share_worse(row: BoardRow, other: BoardRow) -> list[str]:
        """An example's score is its mean over a row's runs, and a tie counts for neither row."""
        leads = [mean_values(row.samples(view), n) - mean_values(other.samples(view), n) for n in names]
        return [f"{np.mean(measure.sign * lead < 0):.1%}" for lead in (*leads, np.concatenate(leads))]

    columns = [
        _Column("Task", [*names, f"all ({measure.title})"]),
        _Column("A", means(first), decimals=decimals),
        _Column("B", means(second), decimals=decimals),
        _Column("A − B", gaps, decimals=decimals, has_margin=True),
        _Column("Better", list(map(better, gaps))),
    ]
    if by_example:
        columns.append(_Column("Examples where A is worse", share_worse(first, second)))
        columns.append(_Column("Examples where B is worse", share_worse(second, first)))
    caption = f"{title}. A is {first.name}, B is {second.name}. {view.per_task}"
    return _table(caption, columns, rule_before=len(names), label_columns=1)
