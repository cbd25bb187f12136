"""Prints the boards of some runs, for `clbench compare`."""

from pathlib import Path

from clbench.config.errors import UserError, unknown
from clbench.config.views import View
from clbench.reporting import captions, typeset, verdicts
from clbench.reporting.board import Board, boards_of
from clbench.reporting.entry import Entry, read_entries
from clbench.reporting.tables import head_to_head, standings
from clbench.reporting.terminal import show
from clbench.results.store import find_results, shipped_results


def print_boards(
    runs: list[Path], shipped: bool, form: str, view_name: str | None, pair: tuple[str, ...]
) -> list[str]:
    """Prints a table for each board of `runs`, and returns an error message for each run that was left out.

    `shipped` adds the shipped rows. `form` is terminal, csv, markdown or latex. `view_name` is the view to
    show on the boards that have it. `pair` is empty, or the names of two rows to compare task by task.
    """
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
    sections = []
    for board in boards:
        view = next((each for each in board.views if each.name == view_name), board.views[0])
        heading = captions.heading(titles[board.key], board, view)
        rows = list(filter(None, map(board.row, pair)))
        if rows:
            table = head_to_head(heading, board, rows[0], rows[1], view, by_example=form == "terminal")
        else:
            table = standings(heading, board.standings(view), view)
        note = captions.note(board, view, rows)
        if form != "terminal":
            sections.append((table, note))
            continue
        show([table], [note])
        if not pair:
            _show_best_two(heading, board, view)
    if form == "csv":
        print(typeset.as_csv([table for table, _ in sections]), end="")
    elif sections:
        write = typeset.as_markdown if form == "markdown" else typeset.as_latex
        print(*(write(table, note) for table, note in sections), sep="\n", end="")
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


def _show_best_two(heading: str, board: Board, view: View) -> None:
    """Compares the user's two best rows task by task, if there are two."""
    rows = [place.row for place in board.scored(view) if not place.row.entries[0].shipped]
    if len(rows) > 1:
        table = head_to_head(heading, board, rows[0], rows[1], view, by_example=True)
        verdict = verdicts.of_pair(board, rows[0], rows[1], view)
        caveat = "Each ± is half the 95% interval of a single comparison."
        show([table], [f"{verdict} {caveat}"], whole="--pair A B lists every task.")
