"""Forgetting at equal learning. Any strategy forgets less at a lower rate, so one rate settles nothing."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from clbench.config.views import LANGUAGE
from clbench.reporting.board import Board
from clbench.reporting.pages.blocks import Links
from clbench.reporting.rows import BoardRow
from clbench.results.differences import Contender, difference
from clbench.results.intervals import Estimate
from clbench.results.outcome import Pair, Samples

from .evidence import Finding, Part, decides, in_nats, in_percent, named, side_of


class EqualLearning(Part):
    """The claim that a strategy forgets less than another that has learned as much."""

    strategy: str
    at_equal_learning_with: str

    def findings(self, board: Board, links: Links) -> Iterator[Finding]:
        rivals = useful(rates_of(board, self.at_equal_learning_with))
        for row in useful(rates_of(board, self.strategy)):
            if gap := extra_forgetting(board, row, rivals):
                text = named(board, row, links) + (
                    f": general perplexity is {in_percent(gap)} against that of "
                    f"{self.at_equal_learning_with} at equal learning."
                )
                yield Finding(side_of(Estimate(-gap.mean, gap.margin)), decides(board, row), text)


def rates_of(board: Board, strategy: str) -> list[BoardRow]:
    """The strategy's rows of a language board that differ in nothing but their rate, lowest first."""
    rows = [
        row
        for row in board.rows
        if row.entries and row.entries[0].run.strategy == strategy and board.run.kind == "language_modelling"
    ]
    others = [row.entries[0].run.overrides | {"lr": None} for row in rows]
    alike = [row for row, settings in zip(rows, others, strict=True) if settings == others[0]]
    return sorted(alike, key=lambda row: row.entries[0].run.settings["lr"])


def useful(rates: Sequence[BoardRow]) -> list[BoardRow]:
    """Up to the rate that learns most. A higher one learns less and forgets more, so nobody would use it."""
    domain_losses = [fmean(domain for domain, _ in losses(row).values()) for row in rates]
    return list(rates[: int(np.argmin(domain_losses)) + 1]) if rates else []


def extra_forgetting(board: Board, row: BoardRow, rivals: Sequence[BoardRow]) -> Estimate | None:
    """Its general loss less the rivals', whose scores are interpolated for each seed at its domain loss.

    None unless their rates span that loss for every seed.
    """
    view, interpolated = LANGUAGE, []
    for pair, (domain, _) in losses(row).items():
        line = [(losses(r)[pair][0], r.samples(view)[r.pairs.index(pair)]) for r in rivals if pair in r.pairs]
        line.sort(key=lambda point: point[0])
        around = [(a, b) for a, b in pairwise(line) if a[0] <= domain <= b[0] and a[0] < b[0]]
        if not around:
            return None
        (start, first), (end, second) = around[0]
        share = (domain - start) / (end - start)
        interpolated.append({name: _between(first[name], second[name], share) for name in board.run.general})
    ours, theirs = Contender(row.samples(view), row.pairs), Contender(interpolated, row.pairs)
    return difference(ours, theirs, in_nats(board, board.run.general))


def _between(first: Samples, second: Samples, share: float) -> Samples:
    values = (1 - share) * first.values + share * second.values
    return first._replace(values=values, score=(1 - share) * first.score + share * second.score)


def losses(row: BoardRow) -> dict[Pair, tuple[float, float]]:
    """Each run's final loss on the domains and on general text."""
    figures = (next(iter(outcomes.values())).figures for outcomes in row.outcomes)
    return {
        pair: (math.log(of["domain_ppl"] or math.nan), math.log(of["general_ppl"] or math.nan))
        for pair, of in zip(row.pairs, figures, strict=True)
    }
