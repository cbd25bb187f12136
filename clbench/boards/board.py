"""Boards: the runs that can be compared, in rows, with ranks."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
        """The same on every machine, so that links can name it."""
        self.entries = entries
        self.run = entries[0].run
        self.views = self.run.views()
        self._mark_yours = mark_yours
        self._standings: dict[str, list[Standing]] = {}
        self._noise: dict[tuple[object, ...], Variance | None] = {}

    @cached_property
    def rows(self) -> list[BoardRow]:
        rows = rows_of(self.entries, self._mark_yours)
        if base := self.entries[0].base:
            rows.append(BoardRow(BASE_MODEL, [], [{self.views[0].name: base}]))
        return rows

    @property
    def is_ranked(self) -> bool:
        """Settings are tuned on validation data, so scores there flatter them."""
        return self.run.settings.get("eval_split") == "test"

    def row(self, name: str) -> BoardRow | None:
        return next((row for row in self.rows if row.name == name), None)

    def shares(self, view: View) -> Shares:
        found = (entry.outcomes[view.name].shares for entry in self.entries if view.name in entry.outcomes)
        return next(found, {})

    def standings(self, view: View) -> list[Standing]:
        """Best first, then the rows without a score, then those for reference.

        A row shares the rank of the best row of the group above it, unless the two can be told apart.
        """
        if view.name not in self._standings:
            standings: list[Standing] = []
            leader: Standing | None = None
            for position, row in enumerate(sorted(self.rows, key=lambda row: _order(row, view)), 1):
                if row.for_reference or not row.samples(view) or not self.is_ranked:
                    standings.append(Standing(row, None))
                    continue
                if leader is None or self.difference(leader.row, row, view).excludes_zero:
                    leader = Standing(row, position)
                standings.append(Standing(row, leader.rank))
            self._standings[view.name] = standings
        return self._standings[view.name]

    def difference(
        self, first: BoardRow, second: BoardRow, view: View, shares: Shares | None = None
    ) -> Estimate:
        """First less second, in the view's score or in another weighting of the scored sets."""
        shares = shares or self.shares(view)
        borrowed = [self.borrowed_noise(row, view, shares) for row in (first, second)]
        return difference(first.samples(view), second.samples(view), shares, borrowed)

    def borrowed_noise(self, row: BoardRow, view: View, shares: Shares) -> Variance | None:
        """How much a row of one seed is taken to vary: as its strategy's other rows do, or else as all do.

        A shipped row borrows from shipped rows alone, so that a user's runs do not change what is said of it.
        """
        if len(row.entries) != 1:
            return None
        (entry,) = row.entries
        of_its_strategy = self._pooled_noise(entry.run.strategy, entry.shipped, view, shares)
        return of_its_strategy or self._pooled_noise(None, entry.shipped, view, shares)

    def _pooled_noise(
        self, strategy: str | None, shipped: bool, view: View, shares: Shares
    ) -> Variance | None:
        if (key := (strategy, shipped, view.name, *shares.items())) not in self._noise:
            rows = [row for row in self._repeated.get(strategy, []) if row.entries[0].shipped or not shipped]
            scores = ([score(run, shares) for run in row.samples(view)] for row in rows)
            self._noise[key] = pooled_variance(filter(None, scores))
        return self._noise[key]

    @cached_property
    def _repeated(self) -> dict[str | None, list[BoardRow]]:
        """The rows of several seeds by strategy, and all of them under None."""
        found: dict[str | None, list[BoardRow]] = {}
        for row in self.rows:
            if len(row.entries) > 1:
                for key in (row.entries[0].run.strategy, None):
                    found.setdefault(key, []).append(row)
        return found


def boards_of(entries: Iterable[Entry], mark_yours: bool = False) -> list[Board]:
    """The board with the most runs comes first."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(repr(protocol(entry.run)), []).append(entry)
    boards = [
        Board(hashlib.sha256(shared.encode()).hexdigest()[:10], group, mark_yours)
        for shared, group in groups.items()
    ]
    return sorted(boards, key=lambda board: (-len(board.entries), board.key))


def _order(row: BoardRow, view: View) -> tuple[bool, bool, float, str]:
    estimate = row.estimate(view.score, view)
    return row.for_reference, not estimate, -view.score.sign * estimate.mean if estimate else 0, row.name
