"""Boards: the runs that can be compared, in rows, with ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from more_itertools import map_reduce

from clbench.config.views import View
from clbench.reporting.eligibility import exclusions
from clbench.reporting.entry import Entry
from clbench.reporting.grouping import grouped
from clbench.reporting.intervals import Estimate, Variance, difference, pooled_variance
from clbench.reporting.ranking import Contender, ranks
from clbench.reporting.rows import BASE_MODEL, BoardRow, rows_of
from clbench.results.outcome import Shares, score

_TRIAL_STREAM = "domains"


@dataclass(frozen=True)
class Standing:
    row: BoardRow
    rank: int | None
    excluded: str = ""
    """Why it may not be ranked against the others, if so."""


class Board:
    def __init__(self, key: str, entries: Sequence[Entry], mark_yours: bool) -> None:
        self.key = key
        """A hash of its first run's protocol, by which links name the board."""
        self.entries = entries
        self.run = entries[0].run
        self.views = self.run.views()
        self.name = next((entry.run.submission.board for entry in entries if entry.run.submission), None)
        """Only a ranked board has one: the name under which rows were submitted to it."""
        self.orders = sorted({tuple(entry.run.tasks) for entry in entries})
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
    def on_test_data(self) -> bool:
        """Only test scores are ranked. Settings are tuned on validation data, which inflates its scores."""
        return self.run.settings.get("eval_split") == "test"

    @property
    def is_trial(self) -> bool:
        """The shipped board that a first run joins."""
        return self.entries[0].shipped and self.run.stream == _TRIAL_STREAM and not self.name

    @property
    def is_study(self) -> bool:
        """Any other shipped board whose rows were not submitted, and so had no tuning trials."""
        return self.entries[0].shipped and not self.name and not self.is_trial

    def row(self, name: str) -> BoardRow | None:
        return next((row for row in self.rows if row.name == name), None)

    def shares(self, view: View) -> Shares:
        found = (entry.outcomes[view.name].shares for entry in self.entries if view.name in entry.outcomes)
        return next(found, {})

    def _standings(self, view: View) -> list[Standing]:
        """Best first, then the rows without a score, those that are excluded, and those for reference."""
        rows, shares = sorted(self.rows, key=lambda row: _order(row, view)), self.shares(view)
        competing = [row for row in self.rows if not row.for_reference and self.on_test_data]
        excluded = exclusions(competing, self.name, self.is_study)
        eligible = set(competing) - excluded.keys()
        ranked = [row for row in rows if row in eligible and row.samples(view)]
        contenders = [
            Contender(row.samples(view), row.pairs, self.borrowed_variance(row, view, shares))
            for row in ranked
        ]
        rank_of = dict(zip(ranked, ranks(contenders, shares), strict=True))
        rows.sort(key=lambda row: (row.for_reference, row in excluded))
        return [Standing(row, rank_of.get(row), excluded.get(row, "")) for row in rows]

    def difference(
        self, first: BoardRow, second: BoardRow, view: View, shares: Shares | None = None
    ) -> Estimate:
        """First minus second, in the view's score or in another weighting of the scored sets."""
        shares = shares or self.shares(view)
        borrowed = [self.borrowed_variance(row, view, shares) for row in (first, second)]
        return difference(
            first.samples(view), second.samples(view), shares, borrowed, first.pairs == second.pairs
        )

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
    """Ranked boards come first, and then those with most runs."""
    boards = [Board(key, group, mark_yours) for key, group in grouped(entries).items()]
    return sorted(boards, key=lambda board: (not board.name, -len(board.entries), board.key))


def _order(row: BoardRow, view: View) -> tuple[bool, bool, float, str]:
    estimate = row.estimate(view.score, view)
    return row.for_reference, not estimate, -view.score.sign * estimate.mean if estimate else 0, row.name
