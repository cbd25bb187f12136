"""A table as plain text cells, for whichever front end shows it."""

import re
from dataclasses import dataclass, field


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

    def is_numeric(self, column: int) -> bool:
        return all(re.fullmatch(r"[-+\d.,% ±]*|ref\.", row[column]) for row in self.rows)


def number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:z,.{decimals}f}"


def change(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}"
