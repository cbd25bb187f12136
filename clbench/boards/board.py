"""Boards: the runs that can be compared, in rows, with ranks."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from more_itertools import map_reduce

from clbench.boards.entry import Entry
from clbench.boards.intervals import Estimate, Variance, difference, pooled_variance
from clbench.boards.rows import BASE_MODEL, BoardRow, rows_of
from clbench.protocol.identity import PROTOCOL_SETTINGS
from clbench.protocol.views import View
from clbench.results.outcome import Shares, score
from clbench.results.schema import Result


def protocol(run: Result) -> dict[str, Any]:
    """What runs must share for their scores to be comparable."""
    counted = run.settings.keys() - run.neutral_settings
    return {
        "tasks": run.tasks,
        "data": (
            run.data_fingerprint,
            run.description.unit,
            [(n, size.eval_examples) for n, size in run.data.items()],
        ),
        "use of the hub": "hub" in map(run.data_origins.get, run.data),
        "model": run.model.fingerprint,
        **{name: run.settings.get(name) for name in PROTOCOL_SETTINGS if name in counted},
    }


@dataclass(frozen=True)
class Standing:
    row: BoardRow
    rank: int | None


class Board:
    def __init__(self, key: str, entries: Sequence[Entry], mark_yours: bool) -> None:
        self.key = key
        """A hash of the protocol. It is the same on every machine, so that links can name the board."""
        self.entries = entries
        self.run = entries[0].run
        self.views = self.run.views()
        self._mark_yours = mark_yours
        # Cached for each board, so that the cache is freed with it.
        self.standings = cache(self._standings)
        self._cached_variance = cache(self._pooled_variance)

    @cached_property
    def rows(self) -> list[BoardRow]:
        rows = rows_of(self.entries, self._mark_yours)
        if base := self.entries[0].base:
            rows.append(BoardRow(BASE_MODEL, [], [{self.views[0].name: base}]))
        return rows

    @property
    def is_ranked(self) -> bool:
        """Only test scores are ranked. Settings are tuned on validation data, which inflates its scores."""
        return self.run.settings.get("eval_split") == "test"

    def row(self, name: str) -> BoardRow | None:
        return next((row for row in self.rows if row.name == name), None)

    def shares(self, view: View) -> Shares:
        found = (entry.outcomes[view.name].shares for entry in self.entries if view.name in entry.outcomes)
        return next(found, {})

    def _standings(self, view: View) -> list[Standing]:
        """Best first, then the rows without a score, then those for reference.

        A row shares the rank of the best row of the group above it, unless the two can be told apart.
        """
        standings: list[Standing] = []
        leader: Standing | None = None
        for position, row in enumerate(sorted(self.rows, key=lambda row: _order(row, view)), 1):
            if row.for_reference or not row.samples(view) or not self.is_ranked:
                standings.append(Standing(row, None))
                continue
            if leader is None or self.difference(leader.row, row, view).excludes_zero:
                leader = Standing(row, position)
            standings.append(Standing(row, leader.rank))
        return standings

    def difference(
        self, first: BoardRow, second: BoardRow, view: View, shares: Shares | None = None
    ) -> Estimate:
        """First minus second, in the view's score or in another weighting of the scored sets."""
        shares = shares or self.shares(view)
        borrowed = [self.borrowed_variance(row, view, shares) for row in (first, second)]
        return difference(first.samples(view), second.samples(view), shares, borrowed)

    def borrowed_variance(self, row: BoardRow, view: View, shares: Shares) -> Variance | None:
        """The variance over seeds that is assumed for a row with one seed.

        It is pooled over the strategy's other rows, or else over all rows. A shipped row uses shipped rows
        alone, so that a user's runs do not change its intervals.
        """
        if len(row.entries) != 1:
            return None
        (entry,) = row.entries
        weights = tuple(shares.items())
        of_its_strategy = self._cached_variance(entry.run.strategy, entry.shipped, view, weights)
        return of_its_strategy or self._cached_variance(None, entry.shipped, view, weights)

    def _pooled_variance(
        self, strategy: str | None, only_shipped: bool, view: View, shares: tuple[tuple[str, float], ...]
    ) -> Variance | None:
        rows = [row for row in self._repeated.get(strategy, []) if row.entries[0].shipped or not only_shipped]
        scores = ([score(run, dict(shares)) for run in row.samples(view)] for row in rows)
        return pooled_variance(filter(None, scores))

    @cached_property
    def _repeated(self) -> dict[str | None, list[BoardRow]]:
        """The rows with several seeds by strategy, and all of them under None."""
        rows = [row for row in self.rows if len(row.entries) > 1]
        return {None: rows, **map_reduce(rows, lambda row: row.entries[0].run.strategy)}


def boards_of(entries: Iterable[Entry], mark_yours: bool = False) -> list[Board]:
    """The board with the most runs comes first."""
    groups = map_reduce(entries, lambda entry: hashlib.sha256(repr(protocol(entry.run)).encode()).hexdigest())
    boards = [Board(digest[:10], group, mark_yours) for digest, group in groups.items()]
    return sorted(boards, key=lambda board: (-len(board.entries), board.key))


def _order(row: BoardRow, view: View) -> tuple[bool, bool, float, str]:
    estimate = row.estimate(view.score, view)
    return row.for_reference, not estimate, -view.score.sign * estimate.mean if estimate else 0, row.name
