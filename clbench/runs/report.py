"""Writes one page on some results, for `clbench report`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from more_itertools import collapse

from clbench.config.errors import UserError
from clbench.reporting import captions, verdicts
from clbench.reporting.board import Board, boards_of
from clbench.reporting.entry import Entry, Study, files_in, load_sound_result, read_entry_or_study
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Links, Page, tag
from clbench.reporting.pages.board import background, introduction, ranking
from clbench.reporting.pages.document import check_replaceable, write_page
from clbench.reporting.pages.pair import pair
from clbench.reporting.pages.run import run
from clbench.reporting.pages.study import study
from clbench.reporting.pages.trade_offs import all_trade_offs
from clbench.results.advice import Advice
from clbench.results.schema import Result

Source = str | Path | Result | Advice
_MOST_ROWS_IN_FULL = 3


def report(
    *runs: Source | Iterable[Source], output: str | Path = "report.html", show_text: bool = False
) -> Path:
    """Does what `clbench report` does, and returns the file.

    Each of `runs` is a path, a stored result, stored advice, or a list of those. `output` is the HTML file.
    The page quotes the user's data only with `show_text`, and then only its owner can read the file.
    """
    output = Path(output).expanduser()
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise UserError(f"--output takes a file whose name ends in .html, and {output} is not one.")
    check_replaceable(output)
    files = _files(list(collapse(runs, base_type=(Result, Advice))))
    found = list(map(read_entry_or_study, files))
    boards = boards_of(each for each in found if isinstance(each, Entry))
    titles = captions.titles(boards)
    sections = [(each.title, study(each, show_text)) for each in found if isinstance(each, Study)]
    sections += [(titles[board.key], _section(titles[board.key], board, show_text)) for board in boards]
    page = [block for title, section in sections for block in (tag("h1", title), *section)]
    write_page(output, verdicts.listed([title for title, _ in sections]), page, private=show_text)
    return output


def _files(runs: Sequence[Source]) -> list[Path]:
    if not runs:
        raise UserError("Name at least one stored run.")
    files = []
    for source in runs:
        path = source.path if isinstance(source, Result | Advice) else Path(source).expanduser()
        if path is None:
            raise UserError("A report is made from stored results, and one of these has no file.")
        if not (found := files_in(path)):
            raise UserError(f"{path} {'holds no finished run' if path.exists() else 'does not exist'}.")
        files += found
    return list({file.resolve(): file for file in files}.values())


def _section(title: str, board: Board, show_text: bool) -> Page:
    view = board.views[0]
    if len(board.entries) == 1:
        yield from run(load_sound_result(board.entries[0].path), view, show_text=show_text)
        return
    heading, places = captions.heading(title, board, view), board.standings(view)
    rows = [place.row for place in places if place.row.entries]
    scored = [place.row for place in board.scored(view)]
    yield from introduction(board, view)
    yield from ranking(heading, board, view, Links(), places)
    if len(scored) > 1:
        yield blocks.heading("The first two, task by task")
        yield blocks.text(verdicts.of_pair(board, scored[0], scored[1], view))
        yield from pair(heading, board, scored[0], scored[1], view)
        yield blocks.heading("Trade-offs")
        yield from all_trade_offs(board, view)
    yield from background(board, view)
    for row in rows:
        first = row.entries[0]
        if len(rows) <= _MOST_ROWS_IN_FULL:
            yield tag("h1", f"{row.name}, seed {first.run.seed}")
            yield from run(load_sound_result(first.path), view, show_text=show_text)
        else:
            yield blocks.command(first.run.command, f"The first run of {row.name}")
