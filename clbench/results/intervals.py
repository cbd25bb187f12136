"""The 95% interval of a mean over runs, and the variances over seeds and orders behind it."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from more_itertools import map_reduce
from scipy.special import stdtrit

from clbench.results.outcome import Pair

QUANTILE = 0.975
"""Of the upper end of a 95% interval."""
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


class Variance(NamedTuple):
    value: float
    degrees_of_freedom: float


def over_seeds(scores: Iterable[float | None], orders: Iterable[Hashable] = ()) -> Estimate | None:
    """The mean of the scores that are known, with Student's interval if there are several.

    `orders` has each run's order of the tasks; see `seed_noise`.
    """
    scores = list(scores)
    if not (values := [value for value in scores if value is not None]):
        return None
    known = [order for order, value in zip(orders, scores, strict=False) if value is not None]
    spread = variance_of_mean(values, known)
    margin = float(stdtrit(spread.degrees_of_freedom, QUANTILE)) * math.sqrt(spread.value) if spread else None
    return Estimate(math.fsum(values) / len(values), margin)


def seed_noise(values: Sequence[float], orders: Sequence[Hashable]) -> tuple[list[float], int]:
    """How far its seed moved each of the runs' `values`, and the degrees of freedom of that.

    The `orders` are given, so where each has several seeds, a run is measured from the mean of its order.
    Otherwise seed and order cannot be told apart, and the noise holds both, which overstates it.
    """
    if len(orders) != len(values) or min(Counter(orders).values()) < 2:
        orders = [None] * len(values)
    runs = list(zip(orders, values, strict=True))
    means = map_reduce(runs, lambda run: run[0], lambda run: run[1], fmean)
    return [value - means[order] for order, value in runs], len(values) - len(means)


def variance_of_mean(values: Sequence[float], orders: Sequence[Hashable]) -> Variance | None:
    """How the mean of the runs' `values` would vary with other seeds. One run has None."""
    noise, degrees = seed_noise(values, orders)
    return Variance(sum(each**2 for each in noise) / degrees / len(values), degrees) if degrees else None


def means_by_order(scores: Iterable[tuple[Hashable, float | None]]) -> list[float]:
    """From each run's order and score: the mean of the known scores in each order."""
    known = [(order, value) for order, value in scores if value is not None]
    return list(map_reduce(known, lambda run: run[0], lambda run: run[1], fmean).values())


def spread_over_orders(scores: Iterable[tuple[Hashable, float | None]]) -> Estimate | None:
    """From each run's order and score: the standard deviation of the orders' means, if there are several."""
    means = means_by_order(scores)
    spread = pooled_variance([means]) if means else None
    return Estimate(math.sqrt(spread.value)) if spread else None


def mix_of_orders(pairs: Sequence[Pair]) -> frozenset[tuple[tuple[str, ...], float]]:
    """Each order with its share of the runs, which is its weight in their mean."""
    counts = Counter(pair.order for pair in pairs)
    return frozenset((order, count / len(pairs)) for order, count in counts.items())


def pooled_variance(groups: Iterable[Sequence[float]]) -> Variance | None:
    """The variance within groups; None if none has two values."""
    squares, degrees = 0.0, 0
    for values in groups:
        mean = math.fsum(values) / len(values)
        squares += sum((value - mean) ** 2 for value in values)
        degrees += len(values) - 1
    return Variance(squares / degrees, degrees) if degrees else None
