"""The one type of table, which the terminal, the pages and the downloads all show, and its numbers."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clbench.results.intervals import Estimate
    from clbench.results.ranking import Rank

MOST_LINES = 40
"""The terminal abridges a table with more rows or columns than this."""
_GAP = "…"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    highlighted: set[tuple[int, int]] = field(default_factory=set)
    """Cells to stress, by row and column."""
    rule_before: int | None = None
    """The row from which the rest are set apart."""
    label_columns: int = 1
    """How many of the first columns name a row."""
    meanings: dict[str, str] = field(default_factory=dict)
    """What a column holds, by its name in `header`. A page shows it as a tooltip."""
    values: dict[str, list[Any]] = field(default_factory=dict)
    """The unrounded columns of a table that can be sorted or saved as CSV. Margins have their own."""

    def is_numeric(self, column: int) -> bool:
        return all(re.fullmatch(r"[-+\d.,% ±…()–]*|ref\.", row[column]) for row in self.rows)

    @property
    def is_large(self) -> bool:
        return max(len(self.rows), len(self.header) - self.label_columns) > MOST_LINES

    def abridged(self) -> "Table":
        """Leaves out the middle rows and columns of a large table. The last ones hold its totals."""
        rows = _ends(len(self.rows), first=3, last=17)
        columns = _ends(len(self.header), first=self.label_columns + 3, last=5, labels=self.label_columns)

        def cells(row: list[str]) -> list[str]:
            return [_GAP if column is None else row[column] for column in columns]

        return Table(
            self.title,
            cells(self.header),
            [[_GAP] * len(columns) if row is None else cells(self.rows[row]) for row in rows],
            {(rows.index(r), columns.index(c)) for r, c in self.highlighted if r in rows and c in columns},
            rows.index(self.rule_before)
            if self.rule_before is not None and self.rule_before in rows
            else None,
            self.label_columns,
        )


def _ends(count: int, first: int, last: int, labels: int = 0) -> list[int | None]:
    """The positions to show, with None for the gap."""
    if count - labels <= MOST_LINES:
        return [*range(count)]
    return [*range(first), None, *range(count - last, count)]


def number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:z,.{decimals}f}"


def percent(share: float) -> str:
    return f"{share:+z,.{2 if abs(share) < 0.1 else 1}%}"


def rank_text(rank: "Rank", among: int | None = None) -> str:
    """As in "2 (1–3)", or "2 of 20 (1–3)" if `among` counts the ranked rows. A range of one is left out."""
    place = f"{rank.place} of {among}" if among else str(rank.place)
    return place if rank.best == rank.worst else f"{place} ({rank.best}–{rank.worst})"


def estimate_text(estimate: "Estimate | None", decimals: int, with_margin: bool = True) -> str:
    """The mean of `estimate` to that many `decimals`, followed by any margin if `with_margin`."""
    if estimate is None:
        return "-"
    if with_margin and estimate.margin is not None:
        return f"{number(estimate.mean, decimals)} ± {number(estimate.margin, decimals)}"
    return number(estimate.mean, decimals)
