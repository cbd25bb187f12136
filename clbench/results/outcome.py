"""How a run ended, in the form in which runs of any kind are compared."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Samples(NamedTuple):
    """One run's scores on one task or general text: right answers over rows, or bits over bytes."""

    values: NDArray[np.number]
    sizes: NDArray[np.number]
    score: float
    """The sum of `values` over the sum of `sizes`."""
    documents: NDArray[np.intp] | None = None
    """Each example's document, numbered from 0 without gaps. None counts the examples as independent."""


class Pair(NamedTuple):
    """A seed and an order of the tasks, which tell the runs of a row apart."""

    seed: int
    order: tuple[str, ...]


RunSamples = Mapping[str, Samples]
"""By the name of the task or general text."""
Shares = Mapping[str, float]
"""A score is a weighted sum over scored sets; these are the weights, by the sets' names."""


@dataclass(frozen=True)
class Outcome:
    """A run's final scores in one view."""

    figures: dict[str, float | None]
    """By the key of each of the view's measures."""
    samples: RunSamples
    shares: Shares
    lacks_documents: bool = False
    """Whether some examples count as independent although they may be parts of one document."""


def score(samples: RunSamples, shares: Shares) -> float:
    return sum(share * samples[name].score for name, share in shares.items())
