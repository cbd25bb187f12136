"""How many questions are answered right at the end, by how long ago their facts were learned."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from more_itertools import map_reduce

from clbench.reporting import charts
from clbench.reporting.pages.blocks import Figure
from clbench.results.outcome import RunSamples

Runs = Sequence[tuple[Sequence[str], RunSamples]]
"""Each run's order of tasks, with its final scores."""


def mean_by_age(runs: Runs) -> list[tuple[float, float]]:
    """Pairs of an age and a mean score. A task's age is the number of tasks that were learned after it."""
    scores = (
        (age, samples[task].score)
        for order, samples in runs
        for age, task in enumerate(reversed(order))
        if task in samples
    )
    return sorted(map_reduce(scores, lambda pair: pair[0], lambda pair: pair[1], fmean).items())


def by_age(runs_by_name: Mapping[str, Runs]) -> Figure:
    series = {name: mean_by_age(runs) for name, runs in runs_by_name.items()}
    chart = charts.curves(series, "tasks learned since", "questions right (%)")
    return Figure(
        "Retention by a fact's age", chart, "At the end of the stream. A level line forgets nothing."
    )
