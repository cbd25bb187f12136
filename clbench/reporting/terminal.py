"""Prints text and tables so that a user's names stay text: never markup, never an escape sequence."""

import re

import rich.box
import rich.table
from rich.console import Console, Group
from rich.text import Text

from clbench.reporting.table import Table

_FILE_WIDTH = 160
_UNLIMITED_WIDTH = 10_000


def make_console(stderr: bool = False, quiet: bool = False) -> Console:
    console = Console(stderr=stderr, quiet=quiet)
    if not (console.is_terminal or console.is_jupyter):
        console.width = _FILE_WIDTH
    return console


def plain(text: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text), style)


def show(tables: list[Table], closing_lines: list[str], whole: str = "") -> None:
    """Prints a command's answer on standard output: `tables`, and then `closing_lines`.

    Large tables are abridged if `whole` is given, which is a sentence that says where to find the rest.
    """
    console = make_console()
    print_tables(console, tables, whole)
    for line in closing_lines:
        console.print(plain(f"\n{line}"), soft_wrap=True)


def print_tables(console: Console, tables: list[Table], whole: str = "") -> None:
    for table in tables:
        _print_table(console, table.abridged() if whole else table)
    if whole and any(table.is_large for table in tables):
        console.print(plain(f"\nAbridged at the dots. {whole}"), soft_wrap=True)


def _print_table(console: Console, table: Table) -> None:
    """Columns that do not fit the terminal continue in a further table, so that no figure is cut short."""
    console.print(plain(f"\n{table.title}", "bold"), soft_wrap=True)
    unlimited = console.options.update(width=_UNLIMITED_WIDTH)
    columns = labels = list(range(table.label_columns))
    for column in range(len(labels), len(table.header)):
        wider = console.measure(_grid(table, [*columns, column]), options=unlimited)
        if columns != labels and wider.minimum > console.width:
            console.print(_fitted(console, _grid(table, columns)))
            columns = labels
        columns = [*columns, column]
    console.print(_fitted(console, _grid(table, columns)))


def _fitted(console: Console, grid: rich.table.Table) -> rich.table.Table:
    """Gives each column its longest word, then a share of the rest. rich would cut `0.05` after `0.0`."""
    unlimited = console.options.update(width=_UNLIMITED_WIDTH)
    spare = console.width - console.measure(grid, options=unlimited).minimum
    if spare >= 0:
        sizes = [
            (console.measure(Group(c.header, *c.cells), options=unlimited).clamp(c.min_width), c)
            for c in grid.columns
        ]
        for done, (size, column) in enumerate(sorted(sizes, key=lambda pair: pair[0].span)):
            extra = min(size.span, spare // (len(sizes) - done))
            column.width, spare = size.minimum + extra, spare - extra
    return grid


def _grid(table: Table, columns: list[int]) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, show_header=any(table.header))
    for column in columns:
        numeric = table.is_numeric(column)
        grid.add_column(
            plain(table.header[column]),
            justify="right" if numeric else "left",
            overflow="fold",
            # A figure stays on one line with its ±.
            min_width=max((len(row[column]) for row in table.rows), default=0) if numeric else None,
        )
    for number, row in enumerate(table.rows):
        if number == table.rule_before:
            grid.add_section()
        grid.add_row(*(plain(row[c], "bold" if (number, c) in table.highlighted else "") for c in columns))
    return grid
