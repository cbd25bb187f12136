"""The one test of whether two rows differ: the paired 95% interval of the difference of their scores."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from clbench.results.intervals import (
    QUANTILE,
    Estimate,
    Variance,
    mix_of_orders,
    seed_noise,
    variance_of_mean,
)
from clbench.results.outcome import Pair, RunSamples, Shares, score

Floats = NDArray[np.float64]
_Part = tuple[Floats | float, Floats | float]
"""One source of error in each comparison: its variance, and its degrees of freedom."""


@dataclass(frozen=True)
class Contender:
    """One side of a comparison."""

    runs: Sequence[RunSamples]
    pairs: Sequence[Pair] = ()
    """The runs' seeds and orders, if known. Two sides with the same are compared run by run."""
    borrowed: Variance | None = None
    """The variance over seeds to assume if there is one run."""


def difference(first: Contender, second: Contender, shares: Shares) -> Estimate:
    """The mean score of `first` minus that of `second`. `shares` weighs the scored sets."""
    both = Comparisons([first, second], shares)
    (margin,) = both.margins(0)
    return Estimate(float(both.means[0] - both.means[1]), None if np.isnan(margin) else float(margin))


def mean_values(runs: Sequence[RunSamples], name: str) -> Floats:
    """Each example's score on the task or general text `name`, as a mean over `runs`."""
    return np.add.reduce([run[name].values for run in runs], dtype=float) / len(runs)


class Comparisons:
    """Single comparisons among `contenders`, which allow for the choice of seeds and of test rows.

    A board compares every two of its rows and may have thousands, so a row meets many others at once.
    """

    def __init__(self, contenders: Sequence[Contender], shares: Shares) -> None:
        scores = [[score(run, shares) for run in contender.runs] for contender in contenders]
        self.means = np.array(list(map(fmean, scores)))
        self._seeds = _Seeds(contenders, scores)
        self._sets = [_TestRows(contenders, name, share) for name, share in shares.items()]

    def margins(self, row: int) -> Floats:
        """Half the interval of the difference between contender `row` and each later one.

        It is NaN where a set has only one example or document, whose variance cannot be known.
        """
        parts = [*self._seeds.parts(row), *(of_set.part(row) for of_set in self._sets)]
        total = np.asarray(sum(variance for variance, _ in parts))
        with np.errstate(divide="ignore", invalid="ignore"):
            # These are the Welch–Satterthwaite degrees of freedom of a sum of independent errors.
            degrees = 1 / sum((variance / total) ** 2 / own for variance, own in parts)
        return np.where(total == 0, 0, stdtrit(degrees, QUANTILE) * np.sqrt(total))


class _Seeds:
    """What the choice of seeds adds to the variance of a difference."""

    def __init__(self, contenders: Sequence[Contender], scores: Sequence[Sequence[float]]) -> None:
        self._designs = _numbered(tuple(contender.pairs) for contender in contenders)
        self._mixes = _numbered(mix_of_orders(contender.pairs) for contender in contenders)
        self._repeated = np.array([len(contender.pairs) > 1 for contender in contenders])
        self._noise = np.zeros((len(scores), max(map(len, scores))))
        in_given_orders, in_any_order = [], []
        for row, (contender, values) in enumerate(zip(contenders, scores, strict=True)):
            orders = [pair.order for pair in contender.pairs]
            self._noise[row, : len(values)] = seed_noise(values, orders)[0]
            assumed = contender.borrowed or Variance(0, 1)
            in_given_orders.append(variance_of_mean(values, orders) or assumed)
            in_any_order.append(variance_of_mean(values, []) or assumed)
        self._counts = list(map(len, scores))
        self._given, self._any = np.array(in_given_orders, float), np.array(in_any_order, float)

    def parts(self, row: int) -> Iterator[_Part]:
        later = slice(row + 1, None)
        paired = self._repeated[row] & (self._designs[later] == self._designs[row])
        degrees = self._given[row, 1]
        squares = ((self._noise[later] - self._noise[row]) ** 2).sum(axis=1)
        yield np.where(paired, squares / degrees / self._counts[row], 0), degrees
        # Between two mixes of orders, the order is part of the gap, and so it has to count as noise.
        same_mix = (self._mixes[later] == self._mixes[row])[:, None]
        for side in (row, later):
            variance, degrees = np.where(same_mix, self._given[side], self._any[side]).T
            yield np.where(paired, 0, variance), degrees


class _TestRows:
    """What the choice of one set's test rows adds to the variance of a difference."""

    def __init__(self, contenders: Sequence[Contender], name: str, share: float) -> None:
        values = np.array([mean_values(contender.runs, name) for contender in contenders])
        values = values - values[0]  # What all rows share would otherwise cost precision.
        sizes = contenders[0].runs[0][name].sizes
        total = float(sizes.sum())
        # This is the delta method, for a ratio of two sums.
        residuals = (values - np.outer(values.sum(axis=1) / total, sizes)) * share / total
        recorded = [
            [found for run in contender.runs if (found := run[name].documents) is not None]
            for contender in contenders
        ]
        self._has_documents = np.array(list(map(bool, recorded)))
        self._by_example = self._by_document = _Residuals(residuals)
        # All runs have the same windows, so the documents that either side records hold for both.
        if documents := next(filter(None, recorded), None):
            self._by_document = _Residuals(np.array([np.bincount(documents[0], row) for row in residuals]))

    def part(self, row: int) -> _Part:
        by_document = self._has_documents[row] | self._has_documents[row + 1 :]
        variance, degrees = self._by_document.part(row)
        if self._by_document is self._by_example or by_document.all():
            return variance, degrees
        of_examples, their_degrees = self._by_example.part(row)
        return np.where(by_document, variance, of_examples), np.where(by_document, degrees, their_degrees)


@dataclass
class _Residuals:
    table: Floats
    """A line for each contender, and a column for each independent sample."""

    @cached_property
    def _squares(self) -> Floats:
        return (self.table**2).sum(axis=1)

    def part(self, row: int) -> _Part:
        count = self.table.shape[1]
        distances = (
            self._squares[row] + self._squares[row + 1 :] - 2 * (self.table[row + 1 :] @ self.table[row])
        )
        return np.maximum(distances, 0) * (count / (count - 1) if count > 1 else np.nan), count - 1


def _numbered(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """Gives equal keys equal numbers."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
