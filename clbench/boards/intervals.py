"""95% intervals: of a mean over seeds, and of the difference between two strategies on the same rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from clbench.protocol.views import Measure
from clbench.results.outcome import RunSamples, Shares, score
from clbench.results.table import number


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None = None
    """Half the width of the 95% interval; None where it cannot be known."""

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin

    def formatted(self, decimals: int, with_margin: bool = True) -> str:
        shown = with_margin and self.margin is not None
        return number(self.mean, decimals) + f" ± {number(self.margin, decimals)}" * shown


def formatted(measure: Measure, estimate: Estimate | None, with_margin: bool = True) -> str:
    return estimate.formatted(measure.decimals, with_margin) if estimate else "-"


@dataclass(frozen=True)
class Variance:
    value: float
    degrees_of_freedom: int


def over_seeds(scores: Iterable[float | None]) -> Estimate | None:
    """The mean of the scores that are known, with Student's interval if there are several."""
    if not (values := [value for value in scores if value is not None]):
        return None
    spread, count = pooled_variance([values]), len(values)
    margin = _margin([Variance(spread.value / count, count - 1)]) if spread else None
    return Estimate(math.fsum(values) / count, margin)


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
) -> Estimate:
    """First minus second. The interval covers both the choice of test rows, paired, and the choice of seeds.

    A side with one seed has no variance over seeds, so it takes its item of `borrowed` instead.
    """
    parts, means = [], []
    for runs, stand_in in zip((first, second), borrowed, strict=True):
        scores = [score(run, shares) for run in runs]
        means.append(math.fsum(scores) / len(scores))
        if spread := pooled_variance([scores]) or stand_in:
            parts.append(Variance(spread.value / len(scores), spread.degrees_of_freedom))
    for name, share in shares.items():
        sizes = first[0][name].sizes
        if (count := len(sizes)) < 2:
            return Estimate(means[0] - means[1])
        gaps, total = _mean_values(first, name) - _mean_values(second, name), float(sizes.sum())
        residuals = gaps - sizes * (gaps.sum() / total)  # The delta method, for a ratio of two sums.
        variance = float(residuals @ residuals) / total**2 * count / (count - 1)
        parts.append(Variance(share**2 * variance, count - 1))
    return Estimate(means[0] - means[1], _margin(parts))


def _mean_values(runs: Sequence[RunSamples], name: str) -> NDArray[np.float64]:
    return np.add.reduce([run[name].values for run in runs], dtype=float) / len(runs)


def _margin(parts: Sequence[Variance]) -> float:
    """The 95% margin of a sum of independent errors, with the Welch–Satterthwaite degrees of freedom."""
    if not (total := sum(part.value for part in parts)):
        return 0.0
    degrees = 1 / sum((part.value / total) ** 2 / part.degrees_of_freedom for part in parts)
    return float(stdtrit(degrees, 0.975)) * math.sqrt(total)
