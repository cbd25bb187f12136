"""Prints text and tables so that a user's names stay text: never markup, never an escape sequence."""

import re

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from clbench.results.table import Table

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
    """Prints a command's answer on standard output."""
    console = make_console()
    print_tables(console, tables, whole)
    for line in closing_lines:
        console.print(plain(f"\n{line}"), soft_wrap=True)


def print_tables(console: Console, tables: list[Table], whole: str = "") -> None:
    """Large tables are abridged, but only if `whole` says where to find the rest."""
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
            console.print(_grid(table, columns))
            columns = labels
        columns = [*columns, column]
    console.print(_grid(table, columns))


def _grid(table: Table, columns: list[int]) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, show_header=any(table.header))
    for column in columns:
        numeric = table.is_numeric(column)
        grid.add_column(plain(table.header[column]), justify="right" if numeric else "left", overflow="fold")
    for number, row in enumerate(table.rows):
        if number == table.rule_before:
            grid.add_section()
        grid.add_row(*(plain(row[c], "bold" if (number, c) in table.highlighted else "") for c in columns))
    return grid
