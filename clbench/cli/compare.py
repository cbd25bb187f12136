"""`clbench compare`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from clbench.protocol.errors import UserError, unknown

if TYPE_CHECKING:
    from clbench.boards.board import Board
    from clbench.boards.entry import Entry
    from clbench.boards.tables import Sheet
    from clbench.protocol.views import View

_MOST_SIDE_BY_SIDE = 8


class Format(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    CSV = "csv"
    LATEX = "latex"


class ViewName(StrEnum):
    AGNOSTIC = "task-agnostic"
    AWARE = "task-aware"


def compare(
    runs: Annotated[
        list[Path] | None, Argument(metavar="[RUN]...", help="Run folders, result files, or folders of runs.")
    ] = None,
    form: Annotated[Format, Option("--format", case_sensitive=False, help="How to print.")] = Format.TERMINAL,
    view: Annotated[
        ViewName | None,
        Option(case_sensitive=False, help="For classification; by default, the stream's own."),
    ] = None,
    pair: Annotated[
        tuple[str, str] | None, Option(metavar="A B", help="Two rows of a board, task by task.")
    ] = None,
    shipped: Annotated[bool, Option("--shipped", help="Add the results that come with clbench.")] = False,
) -> None:
    """Print the leaderboard's table for these runs: one for each protocol, with means over seeds and ranks.

    In the terminal, a few runs are also set side by side, with the share of samples on which each is worse.
    """
    from clbench.boards import captions
    from clbench.boards.board import boards_of
    from clbench.boards.entry import read_entries
    from clbench.console.progress import Reporter
    from clbench.results.store import shipped_results

    if not runs and not shipped:
        raise UserError("Name some runs, as in `clbench compare runs`, or give --shipped.")
    if pair and pair[0] == pair[1]:
        raise UserError("--pair takes two different rows.")
    own, problems = _read(runs or [])
    if problems and not own:
        raise UserError("\n".join(problems))
    others, unreadable = read_entries(shipped_results() if shipped else [], shipped=True)
    boards = boards_of([*others, *own], mark_yours=shipped)
    boards = [board for board in boards if not own or not all(entry.shipped for entry in board.entries)]
    titles = captions.titles(boards)
    sections = []
    for board in _holding(boards, pair):
        chosen = next((each for each in board.views if each.name == view), board.views[0])
        sheet = _sheet(board, captions.heading(titles[board.key], board, chosen), chosen, pair)
        cautions = captions.cautions(board, chosen, list(filter(None, map(board.row, pair or ()))))
        sections.append((sheet, [captions.description(board), *cautions]))
    _print(sections, form)
    if form == Format.TERMINAL and not pair:
        try:
            _print_side_by_side(own)
        except UserError as error:  # It reads the whole of each file, which a board does not.
            problems.append(str(error))
    for problem in problems + unreadable:
        Reporter().say(f"Error: {problem}")
    raise Exit(2 if problems or unreadable else 0)


def _read(runs: list[Path]) -> tuple[list["Entry"], list[str]]:
    from clbench.boards.entry import read_entries
    from clbench.results.store import find_results

    files: dict[Path, Path] = {}
    empty = []
    for run in runs:
        try:
            files |= {found.resolve(): found for found in find_results(run)}
        except UserError as error:
            empty.append(str(error))
    entries, problems = read_entries(files.values())
    return entries, empty + problems


def _holding(boards: list["Board"], pair: tuple[str, str] | None) -> list["Board"]:
    for name in pair or ():
        if not (holding := [board for board in boards if board.row(name)]):
            raise unknown("row", name, {row.name for board in boards for row in board.rows})
        boards = holding
    return boards


def _sheet(board: "Board", title: str, view: "View", pair: tuple[str, str] | None) -> "Sheet":
    from clbench.boards.tables import head_to_head, standings

    if pair:
        first, second = filter(None, map(board.row, pair))
        return head_to_head(title, board, first, second, view)
    return standings(title, board.standings(view), view)


def _print(sections: list[tuple["Sheet", list[str]]], form: Format) -> None:
    from clbench.boards import typeset
    from clbench.console.terminal import show

    if form == Format.TERMINAL:
        for sheet, notes in sections:
            show([sheet.as_text()], [" ".join(notes)])
    elif form == Format.CSV:
        print(typeset.as_csv([sheet for sheet, _ in sections]), end="")
    else:
        write = typeset.as_markdown if form == Format.MARKDOWN else typeset.as_latex
        print(*(write(sheet.as_text(), " ".join(notes)) for sheet, notes in sections), sep="\n", end="")


def _print_side_by_side(entries: list["Entry"]) -> None:
    from clbench.boards.board import protocol
    from clbench.boards.side_by_side import side_by_side
    from clbench.console.terminal import show
    from clbench.results.store import load_result

    if 0 < len(entries) <= _MOST_SIDE_BY_SIDE and len({entry.run.kind for entry in entries}) == 1:
        results = [load_result(entry.path) for entry in entries]
        show(
            *side_by_side(results, [protocol(entry.run) for entry in entries]),
            whole="--pair A B lists every task.",
        )
