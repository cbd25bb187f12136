"""Which rows of a board may be ranked against each other, and why the others may not."""

from collections import Counter
from collections.abc import Sequence

from clbench.reporting.ranked import find_board, shipped_boards
from clbench.reporting.rows import BoardRow, Pair


def exclusions(rows: Sequence[BoardRow], ranked_board: str | None, is_study: bool) -> dict[BoardRow, str]:
    """The reason for each row that gets no rank. `ranked_board` is its name, if rows were submitted to it."""
    if not rows:
        return {}
    reasons = _not_entered(rows, ranked_board) if ranked_board else _in_other_orders(rows)
    return reasons | {row: "untuned" for row in rows if is_study and row.entries[0].shipped}


def _not_entered(rows: Sequence[BoardRow], name: str) -> dict[BoardRow, str]:
    entered = {row for row in rows if row.submission and row.submission.board == name}
    reasons = {row: "not submitted to this board" for row in rows if row not in entered}
    if entered:
        wanted = _pairs_of(name, [row for row in rows if row in entered])
        for row in entered:
            if found := len(wanted - set(row.pairs)):
                reasons[row] = f"lacks {found} of the board's {len(wanted)} runs"
            elif len(row.pairs) > len(wanted):
                reasons[row] = "has runs that are not the board's"
    return reasons


def _pairs_of(name: str, entered: Sequence[BoardRow]) -> set[Pair]:
    """From the board's file if clbench has it, and otherwise from its fullest row."""
    fullest = max(entered, key=lambda row: (row.entries[0].shipped, len(row.pairs)))
    if name in shipped_boards():
        runs = find_board(name).runs
        if sorted(runs[0].order) == sorted(fullest.entries[0].run.tasks):
            return {Pair(run.seed, tuple(run.order)) for run in runs}
    return set(fullest.pairs)


def _in_other_orders(rows: Sequence[BoardRow]) -> dict[BoardRow, str]:
    """One order may be easier than another, so only rows with the most common mix of orders are ranked."""
    votes = Counter(row.orders for row in [row for row in rows if row.entries[0].shipped] or rows)
    usual = max(votes, key=lambda orders: (votes[orders], len(orders)))
    return {row: "covers other orders" for row in rows if row.orders != usual}
