"""Chooses the next trial from the trials so far, so that a search can go on from its stored form."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from clbench.results.advice import Advice, Trial
from clbench.tuning.advise.space import Space
from clbench.tuning.search import Point, next_point, two_digits

Proposal = tuple[str, Point]
"""A strategy, and its searched settings."""

_OPENING_TRIALS = 3
"""This many strategies get one trial each before any gets a second."""
_FIRST_RATE = 4
"""A strategy's first rate, as a multiple of plain training's. Protection and scaling allow a higher one."""
_ADAPTER_FACTOR = 15
"""An adapter's rates, as a multiple of those for all the weights."""
_RATE_SPAN = 8
"""A strategy's rate is searched up to this factor below and above its first."""
_MOST_PLAIN_TRIALS = 6
_AIM = 0.9
"""The share of the limit, in loss, that a guess at plain training's rate aims to use."""
_LARGEST_STEP = 4


def next_trial(advice: Advice, space: Space) -> Proposal | None:
    """None if nothing new is left to try.

    Plain training comes first, because it shows which rates suit this model. It then has every other turn
    until its highest rate within the budget is found, so that the comparison with it is fair.
    """
    tried = [(trial.strategy, trial.settings) for trial in advice.trials]
    plain: list[Proposal] = [(space.plain, {})]
    first_rate = None
    if space.default_rate is not None:
        rate, is_found = space.default_rate / 4, False
        if trials := [trial for trial in advice.trials if trial.strategy == space.plain]:
            rate, is_found = _plain_rate(trials, advice.budget)
        rate = two_digits(min(rate, 10 * space.default_rate))
        plain = [] if is_found else [(space.plain, {"lr": rate})]
        # Where the budget leaves room, a higher rate may still learn less.
        first_rate = min(_FIRST_RATE * min(rate, _rate_that_learned_most(trials)), 10 * space.default_rate)
    searched = _search(advice, space, first_rate)
    plains_turn = not tried or tried[-1][0] != space.plain
    proposals = chain(plain, searched) if plains_turn else chain(searched, plain)
    return next((proposal for proposal in proposals if proposal not in tried), None)


def _search(advice: Advice, space: Space, first_rate: float | None) -> Iterator[Proposal]:
    """The next point of each strategy's search, starting with the strategy whose turn it is.

    The best strategy gets twice the trials of the second, three times those of the third, and so on.
    """
    trials = {name: [t for t in advice.trials if t.strategy == name] for name in space.ranges}
    scored = {name: [(t.settings, _score(t, advice)) for t in trials[name]] for name in trials}
    best = {name: max((score for _, score in scored[name]), default=-math.inf) for name in trials}
    ranked = sorted(trials, key=lambda name: -best[name])
    turns = sorted(ranked, key=lambda name: (len(trials[name]) + 1) * (ranked.index(name) + 1))
    openings = [name for name in list(trials)[:_OPENING_TRIALS] if not trials[name]]
    for name in [*openings, *turns]:
        ranges = space.ranges[name]
        if first_rate is not None:
            # Models differ a hundredfold in the rates that suit them, so a fixed range would waste trials.
            rate = two_digits(first_rate * (_ADAPTER_FACTOR if space.adds_adapter(name) else 1))
            if trials[name]:
                rate = trials[name][0].settings["lr"]
            ranges = {"lr": (rate / _RATE_SPAN, rate * _RATE_SPAN), **ranges}
        if (point := next_point(ranges, scored[name])) is not None:
            yield name, point


def _score(trial: Trial, advice: Advice) -> float:
    """Higher is better. A trial that held no budget counts as the base model, worsened by what it forgot."""
    if trial.held:
        return -trial.held.domain_ppl
    rise = trial.points[0].general_rise if trial.points else trial.stopped_rise
    return -math.inf if rise is None else -advice.base_domain_ppl * (1 + rise)


def _plain_rate(trials: Sequence[Trial], budget: float) -> tuple[float, bool]:
    """A guess at the highest rate at which plain training holds the budget, and whether to stop looking."""
    limits = [trial.limit for trial in trials if trial.limit is not None]
    aim = _AIM * math.log1p(max(limits[-1] if limits else budget, 1e-4))
    losses = {trial.settings["lr"]: _unscaled_loss(trial) for trial in trials}
    fits = max((trial.settings["lr"] for trial in trials if trial.scale == 1), default=0)
    over = min((rate for rate in losses if rate > fits), default=math.inf)
    if fits and (losses[fits] > 0.8 * aim or over < 1.2 * fits):
        return fits, True
    guess = _extrapolated(losses, aim)
    if not fits < guess < over:
        guess = min(math.sqrt(fits * over), _LARGEST_STEP * fits) if fits else over / 10
    return guess, len(trials) >= _MOST_PLAIN_TRIALS


def _extrapolated(losses: dict[float, float], aim: float) -> float:
    """The rate at which general loss would rise by `aim`, taking the rise to be a power of the rate."""
    known = [(rate, loss) for rate, loss in losses.items() if 0 < loss < math.inf]
    if not known:
        return math.nan
    (rate, loss), *others = sorted(known, key=lambda pair: abs(math.log(pair[1] / aim)))
    power = math.log(others[0][1] / loss) / math.log(others[0][0] / rate) if others else 1.5
    return rate * min((aim / loss) ** (1 / max(power, 1)), _LARGEST_STEP)


def _unscaled_loss(trial: Trial) -> float:
    rise = trial.points[-1].general_rise if trial.points else trial.stopped_rise
    return math.inf if rise is None else math.log1p(rise)


def _rate_that_learned_most(trials: Sequence[Trial]) -> float:
    """Whatever it forgot. Infinite if no trial was scored."""
    scored = [(trial.points[-1].domain_ppl, trial.settings["lr"]) for trial in trials if trial.points]
    return min(scored)[1] if scored else math.inf
