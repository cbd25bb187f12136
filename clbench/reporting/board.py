"""Boards: the runs that can be compared, in rows, with ranks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from more_itertools import map_reduce

from clbench.config.views import View
from clbench.reporting.entry import Entry
from clbench.reporting.grouping import grouped
from clbench.reporting.ranked import RankedBoard, find_board, shipped_boards
from clbench.reporting.rows import BASE_MODEL, COMMONEST_CLASS, OPEN_BOOK, BoardRow, rows_of
from clbench.results.about import PLAIN_TRAINING
from clbench.results.differences import Contender, difference
from clbench.results.intervals import Estimate, Variance, pooled_variance
from clbench.results.outcome import Pair, Shares, score
from clbench.results.ranking import SCORE_DECIMALS, Rank, ranks

_TRIAL_STREAM = "domains"


@dataclass(frozen=True)
class Standing:
    row: BoardRow
    rank: Rank | None
    excluded: str = ""
    """Why it may not be ranked against the others, if so."""


class Board:
    """The `entries` that share a protocol. With `mark_yours`, a user's own rows say so in their names."""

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
        first = self.entries[0]
        untrained = {BASE_MODEL: first.base, COMMONEST_CLASS: first.guessing, OPEN_BOOK: first.open_book}
        references = [BoardRow(name, [], [outcomes]) for name, outcomes in untrained.items() if outcomes]
        return rows_of(self.entries, self._mark_yours) + references

    @property
    def on_test_data(self) -> bool:
        """Only test scores are ranked. Settings are tuned on validation data, which inflates its scores."""
        return self.run.settings.get("eval_split") == "test"

    @property
    def is_trial(self) -> bool:
        """Whether it is the shipped board of the short stream that the README's first command runs."""
        return self.entries[0].shipped and self.run.stream == _TRIAL_STREAM and not self.name

    @property
    def is_untuned(self) -> bool:
        """Whether it is another shipped board whose rows were not submitted, and so had no tuning trials."""
        return self.entries[0].shipped and not self.name and not self.is_trial

    @cached_property
    def shipped_file(self) -> RankedBoard | None:
        """The file that defines it, if it is a ranked board that comes with clbench."""
        if self.name not in shipped_boards():
            return None
        found = find_board(self.name)
        return found if sorted(found.runs[0].order) == sorted(self.run.tasks) else None

    def row(self, name: str) -> BoardRow | None:
        return next((row for row in self.rows if row.name == name), None)

    def shares(self, view: View) -> Shares:
        found = (entry.outcomes[view.name].shares for entry in self.entries if view.name in entry.outcomes)
        return next(found, {})

    def scored(self, view: View) -> list[Standing]:
        """The standings of the rows that have runs with scores in `view`."""
        return [place for place in self.standings(view) if place.row.entries and place.row.samples(view)]

    def ranked(self, view: View) -> list[Standing]:
        return [place for place in self.standings(view) if place.rank]

    def plain_training(self, view: View) -> BoardRow | None:
        """The best ranked row that does nothing against forgetting. A shipped one goes before a user's."""
        plain = (place.row for place in self.ranked(view) if place.row.about.family == PLAIN_TRAINING)
        return min(plain, key=lambda row: row.yours, default=None)

    def _standings(self, view: View) -> list[Standing]:
        """Best first, then the rows without a score, those that are excluded, and those for reference."""
        shown = (row for row in self.rows if row.entries or row.samples(view))
        rows, shares = sorted(shown, key=lambda row: _order(row, view)), self.shares(view)
        competing = [row for row in self.rows if not row.for_reference and self.on_test_data]
        excluded = self._exclusions(competing) if competing else {}
        eligible = set(competing) - excluded.keys()
        ranked = [row for row in rows if row in eligible and row.samples(view)]
        contenders = [self._contender(row, view, shares) for row in ranked]
        rank_of = dict(zip(ranked, ranks(contenders, shares, view.score.sign), strict=True))
        rows.sort(key=lambda row: (row.for_reference, row in excluded))
        return [Standing(row, rank_of.get(row), excluded.get(row, "")) for row in rows]

    def _exclusions(self, rows: Sequence[BoardRow]) -> dict[BoardRow, str]:
        """The reason for each of `rows` that may not be ranked against the others."""
        reasons = self._not_entered(rows) if self.name else _in_other_orders(rows)
        if self.is_untuned:
            reasons |= {row: "untuned" for row in rows if row.entries[0].shipped}
        return reasons

    def _not_entered(self, rows: Sequence[BoardRow]) -> dict[BoardRow, str]:
        entered = [row for row in rows if row.submission and row.submission.board == self.name]
        reasons = {row: "not submitted to this board" for row in rows if row not in entered}
        if not entered:
            return reasons
        if self.shipped_file:
            wanted = {Pair(run.seed, tuple(run.order)) for run in self.shipped_file.runs}
        else:  # Without the board's file, its fullest row says which runs a row needs.
            wanted = set(max(entered, key=lambda row: (row.entries[0].shipped, len(row.pairs))).pairs)
        for row in entered:
            if missing := len(wanted - set(row.pairs)):
                reasons[row] = f"lacks {missing} of the board's {len(wanted)} runs"
            elif len(row.pairs) > len(wanted):
                reasons[row] = "has runs that are not the board's"
        return reasons

    def difference(
        self, first: BoardRow, second: BoardRow, view: View, shares: Shares | None = None
    ) -> Estimate:
        """First minus second, in the view's score or in another weighting of the scored sets."""
        shares = shares or self.shares(view)
        return difference(self._contender(first, view, shares), self._contender(second, view, shares), shares)

    def _contender(self, row: BoardRow, view: View, shares: Shares) -> Contender:
        return Contender(row.samples(view), row.pairs, self.borrowed_variance(row, view, shares))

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
    """Sorts `entries` into boards: the ranked ones first, and then those with most runs.

    With `mark_yours`, the names of rows that are not shipped end in "(yours)".
    """
    boards = [Board(key, group, mark_yours) for key, group in grouped(entries).items()]
    return sorted(boards, key=lambda board: (not board.name, -len(board.entries), board.key))


def _in_other_orders(rows: Sequence[BoardRow]) -> dict[BoardRow, str]:
    """One order may be easier than another, so only rows with the most common mix of orders are ranked."""
    votes = Counter(row.orders for row in [row for row in rows if row.entries[0].shipped] or rows)
    usual = max(votes, key=lambda orders: (votes[orders], len(orders)))
    return {row: "covers other orders" for row in rows if row.orders != usual}


def _order(row: BoardRow, view: View) -> tuple[bool, bool, float, str]:
    estimate = row.estimate(view.score, view)
    merit = round(view.score.sign * estimate.mean, SCORE_DECIMALS) if estimate else 0
    return row.for_reference, not estimate, -merit, row.name
