"""Ranks that allow for the number of comparisons on a board."""

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce
from scipy.special import stdtrit

from clbench.results.intervals import Variance, combined, pooled_variance, run_variances, sample_variances
from clbench.results.outcome import RunSamples, Shares, score

_LEVEL = 0.05


class Contender(NamedTuple):
    runs: Sequence[RunSamples]
    pairs: Hashable
    """The runs' orders and seeds. Contenders with the same are compared run by run."""
    borrowed: Variance | None = None


def ranks(contenders: Sequence[Contender], shares: Shares) -> list[int]:
    """`contenders` come best first. Each shares the rank of its group's best, unless told apart from it.

    That takes both Games and Howell's test, on the two rows' own variance, and Tukey's, on that of all rows.
    With three runs, the first is fooled by rows that look steady by chance, and the second by an erratic row.
    """
    scores = [[score(run, shares) for run in contender.runs] for contender in contenders]
    alike = map_reduce(range(len(scores)), lambda i: contenders[i].pairs, lambda i: scores[i])
    residuals = {pairs: residual_variance(table) for pairs, table in alike.items()}
    within_rows = pooled_variance(scores)

    def told_apart(a: int, b: int) -> bool:
        first, second = contenders[a], contenders[b]
        if (of_samples := sample_variances(first.runs, second.runs, shares)) is None:
            return False
        paired = first.pairs == second.pairs and len(first.runs) > 1
        own = run_variances(scores[a], scores[b], (first.borrowed, second.borrowed), paired)
        weight, common = 1 / len(first.runs) + 1 / len(second.runs), []
        if pooled := residuals[first.pairs] if paired else within_rows:
            common = [Variance(pooled.value * weight, pooled.degrees_of_freedom)]
        gap = math.fsum(scores[a]) / len(scores[a]) - math.fsum(scores[b]) / len(scores[b])
        return abs(gap) > _banerjee_margin(own + of_samples) and all(
            exceeds_range(gap, combined(of_runs + of_samples), len(scores)) for of_runs in (common, own)
        )

    found, leader = [], 0
    for position in range(len(contenders)):
        if position and told_apart(leader, position):
            leader = position
        found.append(leader + 1)
    return found


def _banerjee_margin(parts: Sequence[Variance]) -> float:
    """For one comparison. It holds its level with few runs, where Welch's approximation is too hopeful.

    On all but the smallest boards, the studentized range asks for more.
    """
    return math.sqrt(
        sum(stdtrit(part.degrees_of_freedom, 1 - _LEVEL / 2) ** 2 * part.value for part in parts)
    )


def residual_variance(table: Sequence[Sequence[float]]) -> Variance | None:
    """The error variance of a randomised block design: what row and column means leave unexplained."""
    if not (degrees := (len(table) - 1) * (len(table[0]) - 1)):
        return None
    residuals = np.array(table) - np.mean(table, axis=1, keepdims=True)
    residuals -= residuals.mean(axis=0)
    return Variance(float((residuals**2).sum()) / degrees, degrees)


def exceeds_range(gap: float, variance: Variance, rows: int) -> bool:
    """Whether the best and the worst of so many equal rows would be this far apart less than 5% of the time.

    The studentized range is slow to compute, so bounds on it settle what they can.
    """
    if not variance.value:
        return gap != 0
    t, degrees = abs(gap) / math.sqrt(variance.value), variance.degrees_of_freedom
    if t <= stdtrit(degrees, 1 - _LEVEL / 2):  # Not even as a single comparison.
        return False
    if t > stdtrit(degrees, 1 - _LEVEL / (rows * (rows - 1))):  # Even by Bonferroni's stricter bound.
        return True
    fewer = 2 ** max(math.floor(math.log2(degrees)), 0)
    if t <= _critical_t(rows, 2 * fewer):
        return False
    if t > _critical_t(rows, fewer):
        return True
    from scipy.stats import studentized_range  # Slow to import.

    return bool(studentized_range.sf(t * math.sqrt(2), rows, degrees) < _LEVEL)


@cache
def _critical_t(rows: int, degrees: int) -> float:
    from scipy.stats import studentized_range  # Slow to import.

    return float(studentized_range.isf(_LEVEL, rows, degrees)) / math.sqrt(2)
