"""Chooses the next trial. It follows from the trials so far, so a search can go on from its stored form."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from clbench.results.advice import Advice, Trial
from clbench.workflows.advise.space import Candidate, Space

Proposal = tuple[str, dict[str, float]]

_OPENING_TRIALS = 3
"""So many strategies are tried with their own defaults before Optuna takes over."""
_PROTECTED_RATE = 4
"""A protected training bears about this many times the rate at which plain training uses up the budget."""
_MOST_PLAIN_TRIALS = 6
_DRAWS = 20
_DIVERGED_LOSS = 100


def next_trial(advice: Advice, space: Space) -> Proposal | None:
    """None if nothing new is left to try.

    Plain training comes first, because it shows what rates this model bears. It then has every other turn
    until its rate is found, so that the comparison with it is fair.
    """
    tried = [(trial.strategy, trial.settings) for trial in advice.trials]
    plain: list[Proposal] = []
    rate, is_found = _plain_rate(advice, space)
    if not is_found:
        plain = [(space.plain, _within(space.candidates[space.plain], {"lr": rate}))]
    protected = chain(_openings(advice, space, rate), _suggestions(advice, space))
    plains_turn = not tried or tried[-1][0] != space.plain
    proposals = chain(plain, protected) if plains_turn else chain(protected, plain)
    return next((proposal for proposal in proposals if proposal not in tried), None)


def _plain_rate(advice: Advice, space: Space) -> tuple[float, bool]:
    """The best guess at the rate at which plain training just fits, and whether to stop looking for it."""
    trials = [trial for trial in advice.trials if trial.strategy == space.plain]
    default = space.candidates[space.plain].defaults.get("lr", math.nan)
    if not trials or math.isnan(default):  # The user has fixed the rate.
        return default / _PROTECTED_RATE, bool(trials)
    limits = [trial.limit for trial in trials if trial.limit is not None]
    aim = 0.9 * math.log1p(max(limits[-1] if limits else advice.budget, 1e-4))
    losses = {trial.settings["lr"]: _unscaled_loss(trial) for trial in trials}
    fits = max((trial.settings["lr"] for trial in trials if trial.scale == 1), default=0)
    over = min((rate for rate in losses if rate > fits), default=math.inf)
    enough = len(trials) >= _MOST_PLAIN_TRIALS
    if fits and (losses[fits] > 0.8 * aim or over < 1.2 * fits):
        return fits, True
    # The loss rises as a power of the rate: that through the two nearest trials, or else about 1.5.
    known = [(rate, loss) for rate, loss in losses.items() if 0 < loss < math.inf]
    known.sort(key=lambda pair: abs(math.log(pair[1] / aim)))
    guess = math.nan
    if known:
        (rate, loss), power = known[0], 1.5
        if len(known) > 1:
            power = math.log(known[1][1] / loss) / math.log(known[1][0] / rate)
        guess = rate * min((aim / loss) ** (1 / max(power, 0.5)), 4)
    if not fits < guess < over:
        guess = over / 10 if not fits else min(math.sqrt(fits * over), 4 * fits)
    return guess, enough


def _unscaled_loss(trial: Trial) -> float:
    rise = trial.points[-1].general_rise if trial.points and trial.points[-1].scale == 1 else None
    rise = trial.stopped_rise if rise is None else rise
    return math.inf if rise is None else math.log1p(rise)


def _openings(advice: Advice, space: Space, plain_rate: float) -> Iterator[Proposal]:
    for name in space.strategies[:_OPENING_TRIALS]:
        candidate = space.candidates[name]
        if all(trial.strategy != name for trial in advice.trials):
            rate = {} if candidate.is_adapter else {"lr": _PROTECTED_RATE * plain_rate}
            yield name, _within(candidate, rate)


def _within(candidate: Candidate, wanted: dict[str, float]) -> dict[str, float]:
    """A value for each searched setting: in its range, and short enough to type."""
    values = candidate.defaults | wanted
    return {key: _short(min(max(values[key], low), high)) for key, (low, high) in candidate.ranges.items()}


def _short(value: float) -> float:
    return float(f"{value:.2g}")


def _suggestions(advice: Advice, space: Space) -> Iterator[Proposal]:
    """By the tree-structured Parzen estimator, which prefers any trial within the budget to all beyond it."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=False, seed=len(advice.trials))
    strategies: dict[str, BaseDistribution] = {"strategy": CategoricalDistribution(space.strategies)}
    with _quietly():
        study = optuna.create_study(direction="minimize", sampler=sampler)
        for trial in advice.trials:
            if trial.strategy in space.strategies:
                study.add_trial(_as_optunas(trial, advice, space.candidates[trial.strategy], strategies))
    for _ in range(_DRAWS):
        with _quietly():
            asked = study.ask(strategies)
            candidate = space.candidates[name := asked.params["strategy"]]
            values = {
                key: asked.suggest_float(_shared_name(key, candidate), *bounds, log=True)
                for key, bounds in candidate.ranges.items()
            }
        yield name, _within(candidate, values)


def _as_optunas(
    trial: Trial, advice: Advice, candidate: Candidate, strategies: Mapping[str, BaseDistribution]
) -> optuna.trial.FrozenTrial:
    params: dict[str, Any] = {"strategy": trial.strategy}
    distributions = dict(strategies)
    for key, (low, high) in candidate.ranges.items():
        params[_shared_name(key, candidate)] = min(max(trial.settings.get(key, low), low), high)
        distributions[_shared_name(key, candidate)] = FloatDistribution(low, high, log=True)
    held = trial.held
    loss = math.log1p(held.general_rise) if held else min(_unscaled_loss(trial), _DIVERGED_LOSS)
    return optuna.trial.create_trial(
        params=params,
        distributions=distributions,
        value=math.log(held.domain_ppl if held else advice.base_domain_ppl),
        constraints={"budget": loss - math.log1p(advice.budget)},
    )


def _shared_name(setting: str, candidate: Candidate) -> str:
    """Strategies that train the same weights learn from each other's rates."""
    return "adapter's lr" if setting == "lr" and candidate.is_adapter else setting


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
