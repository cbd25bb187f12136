"""95% intervals: of a mean over runs, and of the difference between two strategies on the same rows."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from more_itertools import map_reduce
from numpy.typing import NDArray
from scipy.special import stdtrit

from clbench.results.outcome import RunSamples, Shares, score

_MOST_EXTRA_DECIMALS = 3


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None = None
    """Half the width of the 95% interval; None where it cannot be known."""

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin

    def decimals_needed(self, least: int) -> int:
        """At least `least` decimals, and enough to show whether the mean or its margin is larger."""
        for decimals in range(least, least + _MOST_EXTRA_DECIMALS):
            size, margin = (round(abs(value), decimals) for value in (self.mean, self.margin or 0))
            if size != margin or abs(self.mean) == (self.margin or 0):
                return decimals
        return least + _MOST_EXTRA_DECIMALS


@dataclass(frozen=True)
class Variance:
    value: float
    degrees_of_freedom: float


def over_seeds(scores: Iterable[float | None]) -> Estimate | None:
    """The mean of the scores that are known, with Student's interval if there are several."""
    if not (values := [value for value in scores if value is not None]):
        return None
    spread, count = pooled_variance([values]), len(values)
    margin = _margin([Variance(spread.value / count, count - 1)]) if spread else None
    return Estimate(math.fsum(values) / count, margin)


def spread_over_orders(scores: Iterable[tuple[Hashable, float | None]]) -> Estimate | None:
    """From each run's order and score: the standard deviation of the orders' means, if there are several."""
    known = [(order, value) for order, value in scores if value is not None]
    means = list(map_reduce(known, lambda run: run[0], lambda run: run[1], fmean).values())
    spread = pooled_variance([means]) if means else None
    return Estimate(math.sqrt(spread.value)) if spread else None


def pooled_variance(groups: Iterable[Sequence[float]]) -> Variance | None:
    """The variance within groups; None if none has two values."""
    squares, degrees = 0.0, 0
    for values in groups:
        mean = math.fsum(values) / len(values)
        squares += sum((value - mean) ** 2 for value in values)
        degrees += len(values) - 1
    return Variance(squares / degrees, degrees) if degrees else None


def difference(
    first: Sequence[RunSamples],
    second: Sequence[RunSamples],
    shares: Shares,
    borrowed: Sequence[Variance | None],
    paired: bool = False,
) -> Estimate:
    """The mean score of the runs in `first` minus that of those in `second`, as a single comparison.

    `shares` weighs the scored sets. The interval covers the choice of test rows and that of runs; see
    `run_variances` for `borrowed` and `paired`.
    """
    ours, theirs = ([score(run, shares) for run in runs] for runs in (first, second))
    gap = fmean(ours) - fmean(theirs)
    if (of_samples := sample_variances(first, second, shares)) is None:
        return Estimate(gap)
    return Estimate(gap, _margin(run_variances(ours, theirs, borrowed, paired) + of_samples))


def run_variances(
    first: Sequence[float], second: Sequence[float], borrowed: Sequence[Variance | None], paired: bool
) -> list[Variance]:
    """What the choice of seeds and orders adds to the variance of a difference between two mean scores.

    `paired` says that both sides have the same orders and seeds, in the same sequence. A side with one run
    has no variance of its own, so it takes its item of `borrowed` instead.
    """
    sides = list(zip((first, second), borrowed, strict=True))
    if paired and len(first) > 1:
        sides = [([a - b for a, b in zip(first, second, strict=True)], None)]
    return [
        Variance(spread.value / len(scores), spread.degrees_of_freedom)
        for scores, stand_in in sides
        if (spread := pooled_variance([scores]) or stand_in)
    ]


def sample_variances(
    first: Sequence[RunSamples], second: Sequence[RunSamples], shares: Shares
) -> list[Variance] | None:
    """What the choice of each set's test rows adds to it; None if a set has only one."""
    parts = []
    for name, share in shares.items():
        gaps, sizes = mean_values(first, name) - mean_values(second, name), first[0][name].sizes
        total = float(sizes.sum())
        residuals = gaps - sizes * (gaps.sum() / total)  # The delta method, for a ratio of two sums.
        # All runs have the same windows, so the documents that any one of them records hold for all.
        recorded = (run[name].documents for run in (*first, *second))
        if (documents := next((found for found in recorded if found is not None), None)) is not None:
            residuals = np.bincount(documents, residuals)
        if (count := len(residuals)) < 2:
            return None
        variance = float(residuals @ residuals) / total**2 * count / (count - 1)
        parts.append(Variance(share**2 * variance, count - 1))
    return parts


def mean_values(runs: Sequence[RunSamples], name: str) -> NDArray[np.float64]:
    """Each example's score on the task or general text `name`, as a mean over `runs`."""
    return np.add.reduce([run[name].values for run in runs], dtype=float) / len(runs)


def combined(parts: Sequence[Variance]) -> Variance:
    """The variance of a sum of independent errors, with the Welch–Satterthwaite degrees of freedom."""
    if not (total := sum(part.value for part in parts)):
        return Variance(0.0, math.inf)
    return Variance(total, 1 / sum((part.value / total) ** 2 / part.degrees_of_freedom for part in parts))


def _margin(parts: Sequence[Variance]) -> float:
    total = combined(parts)
    return float(stdtrit(total.degrees_of_freedom, 0.975)) * math.sqrt(total.value)
