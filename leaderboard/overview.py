"""The first page: which method to use, going by the ranked boards."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from markupsafe import Markup
from more_itertools import map_reduce

from clbench.reporting import captions, verdicts
from clbench.reporting.board import Board, Standing
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Page, joined, link, tag
from clbench.reporting.pages.board import Links
from clbench.reporting.ranked import shipped_boards
from clbench.reporting.rows import MARKS, BoardRow
from clbench.reporting.table import number, rank_text
from clbench.reporting.tables import RANK_MEANING
from clbench.results.ranking import Rank
from clbench.results.schema import Result

from .index import Contents

_OLD_DATA = {"stores data", "general text", "steers by general text"}
_HOW_TO_READ = (
    f"Each cell has a row's rank and its score. {RANK_MEANING} A dash means "
    "that the strategy has no ranked row there. Compute is the tokens that went through the model for each "
    "token of new data, so plain training has 1; it is the median over the strategy's runs."
)


class _Place(NamedTuple):
    board: Board
    row: BoardRow
    rank: Rank
    among: int


def ranked_boards(contents: Contents) -> list[Board]:
    return [board for board in contents.boards.values() if board.name and _ranked(board)]


def overview(contents: Contents, links: Links) -> Page:
    boards = ranked_boards(contents)
    yield tag("h1", "Which method should I use?")
    if not boards:
        yield blocks.caution("No ranked board has a row here, so these results cannot say.")
    else:
        yield blocks.text(
            "Find the board that is most like your task. On each, every strategy had the same data and the "
            "same number of tuning trials. The models are small, so try the leaders on your own."
        )
    for kind, of_kind in map_reduce(boards, lambda board: board.run.description.title).items():
        yield blocks.heading(kind.capitalize())
        yield from (_finding(board, links) for board in of_kind)
        yield _table(of_kind, links)
    if boards:
        yield blocks.small(_HOW_TO_READ)
        used = {mark for board in boards for place in _ranked(board) for mark in _needs(board, place.row)}
        yield from (
            blocks.small(tag("strong", mark), f": it {MARKS[mark]}.") for mark in MARKS if mark in used
        )
    entered = {board.name for board in boards}
    if contents.with_shipped and (empty := [name for name in shipped_boards() if name not in entered]):
        yield blocks.caution(f"Ranked boards with no rows yet, and so no evidence: {', '.join(empty)}.")
    others = [board for board in contents.boards.values() if board not in boards and links.board(board)]
    if others:
        yield blocks.heading("Other boards")
        yield blocks.small("Their rows were not tuned by one rule, so they do not count above.")
        yield blocks.bullets(link(contents.titles[board.key], links.board(board)) for board in others)


def _ranked(board: Board) -> list[Standing]:
    return board.ranked(board.views[0])


def _needs(board: Board, row: BoardRow) -> list[str]:
    """A strategy that merely takes the task's identity where it is offered does not need it."""
    return row.marks(min(board.views, key=lambda view: view.tells_task))


def _finding(board: Board, links: Links) -> Markup:
    view, ranked = board.views[0], _ranked(board)
    words = [verdicts.of_board(board, view)]
    without = [place for place in ranked if _OLD_DATA.isdisjoint(_needs(board, place.row))]
    if without and without[0] is not ranked[0] and (rank := without[0].rank):
        words.append(f"With no old data, the best is {without[0].row.name}, at rank {rank_text(rank)}.")
    aim = tag("small", f"{captions.purpose(board)} {captions.ranking(view)} {view.score.meaning}")
    return blocks.verdict(
        tag("strong", link(board.name or "", links.board(board))), ": ", " ".join(words), Markup("<br>"), aim
    )


def _table(boards: Sequence[Board], links: Links) -> Markup:
    places = [
        _Place(board, each.row, each.rank, len(_ranked(board)))
        for board in boards
        for each in _ranked(board)
        if each.rank
    ]
    by_name = map_reduce(places, lambda place: place.row.name)

    def cell(board: Board, own: Sequence[_Place]) -> str:
        place = next((place for place in own if place.board is board), None)
        if place is None:
            return "-"
        view = board.views[0]
        rank = link(rank_text(place.rank, place.among), links.run(board, view, place.row))
        score = tag("small", place.row.score_text(view, with_margin=False))
        return (tag("strong", rank) if place.rank.place == 1 else rank) + " " + score

    def line(name: str, own: Sequence[_Place]) -> list[str]:
        runs = [entry.run for place in own for entry in place.row.entries]
        needs = dict.fromkeys(mark for place in own for mark in _needs(place.board, place.row))
        return [
            link(name, links.strategy(runs[0].strategy)),
            *(cell(board, own) for board in boards),
            joined(", ", needs) or "nothing",
            number(median(map(_passes, runs))),
            number(max(run.cost.stored_bytes for run in runs) / 1e6, 2),
        ]

    def share_ahead(name: str) -> float:
        return fmean((place.rank.place - 1) / place.among for place in by_name[name])

    header = ["Strategy", *(link(board.name or "", links.board(board)) for board in boards)]
    lines = [line(name, by_name[name]) for name in sorted(by_name, key=share_ahead)]
    return blocks.table_of("", [*header, "Needs", "Compute", "Most stored (MB)"], lines)


def _passes(run: Result) -> float:
    new = sum(run.data[task].train_tokens for task in run.tasks) * run.settings.get("epochs", 1)
    return run.cost.tokens_processed / max(new, 1)
