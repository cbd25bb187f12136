"""95% intervals: of a mean over seeds, and of the difference between two strategies on the same rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from .table import number

Shares = Mapping[str, float]
"""A score is a weighted sum over scored sets; these are the weights, by the sets' names."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None = None
    """Half the width of the 95% interval; None where it cannot be known."""

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin

    def spelt(self, decimals: int, with_margin: bool = True) -> str:
        shown = with_margin and self.margin is not None
        return number(self.mean, decimals) + f" ± {number(self.margin, decimals)}" * shown


@dataclass(frozen=True)
class Variance:
    value: float
    degrees_of_freedom: int


class Samples(NamedTuple):
    """One run on one set."""

    values: NDArray[np.number]
    sizes: NDArray[np.number]
    score: float
    """The sum of `values` over the sum of `sizes`."""


Trial = Mapping[str, Samples]
"""One seed's samples, by set."""


def score(trial: Trial, shares: Shares) -> float:
    return sum(share * trial[name].score for name, share in shares.items())


def over_seeds(values: Sequence[float]) -> Estimate:
    """Student's interval, which one seed does not have."""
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
    first: Sequence[Trial], second: Sequence[Trial], shares: Shares, borrowed: Sequence[Variance | None]
) -> Estimate:
    """First less second. The interval covers both the choice of test rows, paired, and the choice of seeds.

    A side with one seed shows no variance over seeds, so it is given its own of `borrowed`.
    """
    parts, means = [], []
    for trials, stand_in in zip((first, second), borrowed, strict=True):
        scores = [score(trial, shares) for trial in trials]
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


def _mean_values(trials: Sequence[Trial], name: str) -> NDArray[np.float64]:
    return np.add.reduce([trial[name].values for trial in trials], dtype=float) / len(trials)


def _margin(parts: Sequence[Variance]) -> float:
    """Of a sum of independent errors, with the Welch–Satterthwaite degrees of freedom."""
    if not (total := sum(part.value for part in parts)):
        return 0.0
    degrees = 1 / sum((part.value / total) ** 2 / part.degrees_of_freedom for part in parts)
    return float(stdtrit(degrees, 0.975)) * math.sqrt(total)
