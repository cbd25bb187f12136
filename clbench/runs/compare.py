"""Prints the boards of some runs, for `clbench compare`."""

from pathlib import Path

from clbench.config.errors import UserError, unknown
from clbench.reporting import captions, typeset
from clbench.reporting.board import Board, boards_of
from clbench.reporting.entry import Entry, read_entries
from clbench.reporting.side_by_side import side_by_side
from clbench.reporting.tables import Sheet, head_to_head, standings
from clbench.reporting.terminal import show
from clbench.results.store import find_results, load_result, shipped_results

_MOST_SIDE_BY_SIDE = 8


def print_boards(
    runs: list[Path], shipped: bool, form: str, view: str | None, pair: tuple[str, ...]
) -> list[str]:
    """Returns an error message for each run that was left out. `pair` is two rows' names, or empty."""
    own, problems = _read(runs)
    if problems and not own:
        raise UserError("\n".join(problems))
    others, unreadable = read_entries(shipped_results() if shipped else [], shipped=True)
    boards = boards_of([*others, *own], mark_yours=shipped)
    boards = [board for board in boards if not own or not all(entry.shipped for entry in board.entries)]
    titles = captions.titles(boards)
    for name in pair:
        if not any(board.row(name) for board in boards):
            raise unknown("row", name, {row.name for board in boards for row in board.rows})
        boards = [board for board in boards if board.row(name)]
    _print([_section(board, titles[board.key], view, pair) for board in boards], form)
    few_of_one_kind = len(own) <= _MOST_SIDE_BY_SIDE and len({entry.run.kind for entry in own}) == 1
    if form == "terminal" and few_of_one_kind and not pair:
        try:
            show(
                *side_by_side([load_result(entry.path) for entry in own]),
                whole="--pair A B lists every task.",
            )
        except UserError as error:
            problems.append(str(error))
    return problems + unreadable


def _read(runs: list[Path]) -> tuple[list[Entry], list[str]]:
    files: dict[Path, Path] = {}
    empty = []
    for run in runs:
        try:
            files |= {found.resolve(): found for found in find_results(run)}
        except UserError as error:
            empty.append(str(error))
    entries, problems = read_entries(files.values())
    if files and not (entries or problems):
        problems = ["These are results of `clbench measure`, which are on no board. Name some runs."]
    return entries, empty + problems


def _section(board: Board, title: str, view_name: str | None, pair: tuple[str, ...]) -> tuple[Sheet, str]:
    """A board's table, and the note below it."""
    view = next((each for each in board.views if each.name == view_name), board.views[0])
    heading = captions.heading(title, board, view)
    if rows := list(filter(None, map(board.row, pair))):
        return head_to_head(heading, board, rows[0], rows[1], view), captions.note(board, view, rows)
    return standings(heading, board.standings(view), view), captions.note(board, view)


def _print(sections: list[tuple[Sheet, str]], form: str) -> None:
    if form == "terminal":
        for sheet, note in sections:
            show([sheet.as_text()], [note])
    elif form == "csv":
        print(typeset.as_csv([sheet for sheet, _ in sections]), end="")
    else:
        write = typeset.as_markdown if form == "markdown" else typeset.as_latex
        print(*(write(sheet.as_text(), note) for sheet, note in sections), sep="\n", end="")
