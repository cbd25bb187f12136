"""Where a submitted row stands among the shipped ones."""

from collections.abc import Sequence

from clbench.reporting import captions
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entries, read_entry
from clbench.reporting.table import rank_text
from clbench.reporting.tables import RANK_MEANING, standings
from clbench.reporting.terminal import show
from clbench.results.schema import Result
from clbench.results.store import shipped_results


def show_standing(results: Sequence[Result]) -> None:
    own = [read_entry(result.path) for result in results if result.path]
    boards = boards_of([*read_entries(shipped_results(), shipped=True)[0], *own], mark_yours=True)
    board = next(board for board in boards if any(entry is own[0] for entry in board.entries))
    view = board.views[0]
    rows = board.standings(view)
    mine = next(standing for standing in rows if standing.row.yours)
    ranked = sum(standing.rank is not None for standing in rows)
    title = captions.heading(captions.titles([board])[board.key], board, view)
    show(
        [standings(title, rows, view)],
        [
            f"{mine.row.name} "
            + (f"has rank {rank_text(mine.rank, ranked)}." if mine.rank else "has no rank here."),
            RANK_MEANING,
            f"Its results are in {own[0].path.parents[1]}. For a pull request, copy the run folders into "
            "leaderboard/results/ and a new strategy into strategies/.",
        ],
    )
