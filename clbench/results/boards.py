"""Boards: the runs that can be compared, in rows, with ranks."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .entry import Entry, Facts
from .intervals import Estimate, Shares, Variance, difference, pooled_variance, score
from .rows import BASE_MODEL, PROTOCOL_SETTINGS, Row, rows_of
from .views import View


def protocol(facts: Facts) -> dict[str, Any]:
    """What runs must share for their scores to be comparable."""
    return {
        "tasks": facts.tasks,
        "data": (
            facts.data_fingerprint,
            facts.unit,
            [(n, size.eval_examples) for n, size in facts.data.items()],
        ),
        "use of the hub": "hub" in facts.data_origins.values(),
        "model": facts.model.fingerprint,
        **{name: facts.settings.get(name) for name in PROTOCOL_SETTINGS},
    }


@dataclass(frozen=True)
class Place:
    row: Row
    rank: int | None


class Board:
    def __init__(self, key: str, entries: Sequence[Entry], mark_yours: bool) -> None:
        self.key = key
        """The same on every machine, so that links can name it."""
        self.entries = entries
        self.facts = entries[0].facts
        self.views = self.facts.views()
        self._mark_yours = mark_yours
        self._places: dict[str, list[Place]] = {}
        self._noise: dict[tuple[object, ...], Variance | None] = {}

    @cached_property
    def rows(self) -> list[Row]:
        rows = rows_of(self.entries, self._mark_yours)
        if base := self.entries[0].base:
            rows.append(Row(BASE_MODEL, [], [{self.views[0].name: base}]))
        return rows

    @property
    def is_ranked(self) -> bool:
        """Settings are tuned on validation data, so scores there flatter them."""
        return self.facts.settings.get("eval_split") == "test"

    def row(self, name: str) -> Row | None:
        return next((row for row in self.rows if row.name == name), None)

    def shares(self, view: View) -> Shares:
        found = (entry.outcomes[view.name].shares for entry in self.entries if view.name in entry.outcomes)
        return next(found, {})

    def places(self, view: View) -> list[Place]:
        """Best first, then the rows without a score, then those for reference.

        A row shares the rank of the best row of the group above it, unless the two can be told apart.
        """
        if view.name not in self._places:
            places: list[Place] = []
            leader: Place | None = None
            for position, row in enumerate(sorted(self.rows, key=lambda row: _order(row, view)), 1):
                if row.for_reference or not row.trials(view) or not self.is_ranked:
                    places.append(Place(row, None))
                    continue
                if leader is None or self.difference(leader.row, row, view).excludes_zero:
                    leader = Place(row, position)
                places.append(Place(row, leader.rank))
            self._places[view.name] = places
        return self._places[view.name]

    def difference(self, first: Row, second: Row, view: View, shares: Shares | None = None) -> Estimate:
        """First less second, in the view's score or in another weighting of the scored sets."""
        shares = shares or self.shares(view)
        borrowed = [self.borrowed_noise(row, view, shares) for row in (first, second)]
        return difference(first.trials(view), second.trials(view), shares, borrowed)

    def borrowed_noise(self, row: Row, view: View, shares: Shares) -> Variance | None:
        """How much a row of one seed is taken to vary: as its strategy's other rows do, or else as all do.

        A shipped row borrows from shipped rows alone, so that a user's runs do not change what is said of it.
        """
        if len(row.entries) != 1:
            return None
        (entry,) = row.entries
        of_its_strategy = self._pooled_noise(entry.facts.strategy, entry.shipped, view, shares)
        return of_its_strategy or self._pooled_noise(None, entry.shipped, view, shares)

    def _pooled_noise(
        self, strategy: str | None, shipped: bool, view: View, shares: Shares
    ) -> Variance | None:
        if (key := (strategy, shipped, view.name, *shares.items())) not in self._noise:
            rows = [row for row in self._repeated.get(strategy, []) if row.entries[0].shipped or not shipped]
            scores = ([score(trial, shares) for trial in row.trials(view)] for row in rows)
            self._noise[key] = pooled_variance(filter(None, scores))
        return self._noise[key]

    @cached_property
    def _repeated(self) -> dict[str | None, list[Row]]:
        """The rows of several seeds by strategy, and all of them under None."""
        found: dict[str | None, list[Row]] = {}
        for row in self.rows:
            if len(row.entries) > 1:
                for key in (row.entries[0].facts.strategy, None):
                    found.setdefault(key, []).append(row)
        return found


def boards_of(entries: Iterable[Entry], mark_yours: bool = False) -> list[Board]:
    """The board with the most runs comes first."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(repr(protocol(entry.facts)), []).append(entry)
    boards = [
        Board(hashlib.sha256(shared.encode()).hexdigest()[:10], group, mark_yours)
        for shared, group in groups.items()
    ]
    return sorted(boards, key=lambda board: (-len(board.entries), board.key))


def _order(row: Row, view: View) -> tuple[bool, bool, float, str]:
    estimate = row.estimate(view.score, view)
    return row.for_reference, not estimate, -view.score.sign * estimate.mean if estimate else 0, row.name
