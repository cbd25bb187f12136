"""Chooses the next trial from the trials so far, so that a search can go on from its stored form."""

import math
from collections.abc import Mapping, Sequence

from clbench.results.advice import Trial
from clbench.tuning.search import Point, Ranges, next_point

_OPENING_TRIALS = 2
"""This many strategies get one trial each before any gets a second."""


def next_trial(trials: Sequence[Trial], ranges: Mapping[str, Ranges]) -> tuple[str, Point] | None:
    """A strategy of `ranges` and its settings, or None if nothing new is left to try.

    The best strategy gets twice the trials of the second, three times those of the third, and so on.
    """
    too_large = {trial.strategy for trial in trials if trial.state == "out of memory"}
    ranges = {name: own for name, own in ranges.items() if name not in too_large}
    scored = {name: [(t.settings, _score(t)) for t in trials if t.strategy == name] for name in ranges}
    ranked = sorted(scored, key=lambda name: -max((score for _, score in scored[name]), default=-math.inf))
    turns = sorted(ranked, key=lambda name: (len(scored[name]) + 1) * (ranked.index(name) + 1))
    openings = [name for name in list(ranges)[:_OPENING_TRIALS] if not scored[name]]
    for name in [*openings, *turns]:
        if (point := next_point(ranges[name], scored[name])) is not None:
            return name, point
    return None


def _score(trial: Trial) -> float:
    """Higher is better."""
    return trial.held.merit if trial.held else -math.inf
