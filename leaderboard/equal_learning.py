"""Forgetting at equal learning. Any strategy forgets less at a lower rate, so one rate settles nothing."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from clbench.reporting.board import Board
from clbench.reporting.pages.board import Links
from clbench.reporting.rows import BoardRow
from clbench.results.intervals import Estimate, over_seeds
from clbench.results.outcome import Pair

from .evidence import Finding, Part, decides, linked_runs, named, side_of


class EqualLearning(Part):
    """The claim that a strategy forgets less than another that has learned as much."""

    strategy: str
    at_equal_learning_with: str

    def findings(self, board: Board, links: Links) -> Iterator[Finding]:
        rivals = useful(rates_of(board, self.at_equal_learning_with))
        for row in useful(rates_of(board, self.strategy)):
            if gap := extra_forgetting(row, rivals):
                text = named(row) + (
                    f": general perplexity is {in_percent(gap)} against that of "
                    f"{self.at_equal_learning_with} at equal learning."
                )
                yield Finding(
                    side_of(Estimate(-gap.mean, gap.margin)),
                    decides(board, row),
                    text + linked_runs(board, [row, *rivals], links),
                )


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


def extra_forgetting(row: BoardRow, rivals: Sequence[BoardRow]) -> Estimate | None:
    """Its general loss less the rivals', which is interpolated for each seed at the row's domain loss.

    None unless their rates span that loss for every seed.
    """
    gaps = []
    for pair, (domain, general) in losses(row).items():
        line = sorted(filter(None, (losses(rival).get(pair) for rival in rivals)))
        if len(line) < 2 or not line[0][0] <= domain <= line[-1][0]:
            return None
        gaps.append(general - float(np.interp(domain, *np.transpose(line))))
    return over_seeds(gaps, (pair.order for pair in row.pairs))


def losses(row: BoardRow) -> dict[Pair, tuple[float, float]]:
    """Each run's final loss on the domains and on general text."""
    figures = (next(iter(outcomes.values())).figures for outcomes in row.outcomes)
    return {
        pair: (math.log(of["domain_ppl"] or math.nan), math.log(of["general_ppl"] or math.nan))
        for pair, of in zip(row.pairs, figures, strict=True)
    }


def in_percent(gap: Estimate) -> str:
    """A difference in loss as a change in perplexity, with its 95% interval."""
    text = f"{math.expm1(gap.mean):+.1%}"
    if gap.margin is None:
        return text
    return f"{text} ({math.expm1(gap.mean - gap.margin):+.1%} to {math.expm1(gap.mean + gap.margin):+.1%})"
