"""A row's place by score, and the range of places that the evidence allows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clbench.results.differences import Comparisons, Contender
from clbench.results.outcome import Shares

SCORE_DECIMALS = 9
"""Scores that agree to this many decimals are equal. Sums in another sequence differ in later ones."""


class Rank(NamedTuple):
    place: int
    """One more than the number of rows with a better score, so equal scores share a place."""
    best: int
    """One more than the number of rows that are clearly better."""
    worst: int
    """The last place, less the number of rows that are clearly worse."""


def ranks(contenders: Sequence[Contender], shares: Shares, sign: int) -> list[Rank]:
    """The rank of each of `contenders`. `sign` is 1 if a higher score is better, and -1 if a lower one is.

    A row is clearly better than another if the 95% interval of their difference excludes zero.
    """
    if not (count := len(contenders)):
        return []
    comparisons = Comparisons(contenders, shares)
    merits = np.round(sign * comparisons.means, SCORE_DECIMALS)
    better, worse = np.zeros(count, int), np.zeros(count, int)
    for row in range(count - 1):
        later = slice(row + 1, None)
        clear = abs(comparisons.means[row] - comparisons.means[later]) > comparisons.margins(row)
        beats, loses_to = clear & (merits[row] > merits[later]), clear & (merits[row] < merits[later])
        worse[row] += beats.sum()
        better[row] += loses_to.sum()
        better[later] += beats
        worse[later] += loses_to
    return [
        Rank(1 + int((merits > merits[row]).sum()), 1 + int(better[row]), count - int(worse[row]))
        for row in range(count)
    ]
