"""A table as plain text cells, for whichever front end shows it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    highlighted: set[tuple[int, int]] = field(default_factory=set)
    """Cells to stress, by row and column."""


def number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def change(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}"
