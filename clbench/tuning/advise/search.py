"""Chooses the next trial. It follows from the trials so far, so a search can go on from its stored form."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from clbench.results.advice import Advice, Trial
from clbench.tuning.advise.plain_rate import best_learning_rate, plain_rate
from clbench.tuning.advise.space import Candidate, Space

Proposal = tuple[str, dict[str, float]]

_OPENING_TRIALS = 3
"""So many strategies are tried with their own defaults before Optuna takes over."""
_LOWEST, _LIKELIEST, _HIGHEST = 1.5, 4, 30
"""Rates to try, in multiples of the one that plain training bears. Protection and scaling allow more."""
_ADAPTER_FACTOR = 15
"""An adapter's rates, in multiples of those for all the weights."""
_DRAWS = 20


def next_trial(advice: Advice, space: Space) -> Proposal | None:
    """None if nothing new is left to try.

    Plain training comes first, because it shows what rates this model bears. It then has every other turn
    until its rate is found, so that the comparison with it is fair.
    """
    tried = [(trial.strategy, trial.settings) for trial in advice.trials]
    candidates, plain = space.candidates, [(space.plain, dict[str, float]())]
    if (default := candidates[space.plain].rate) is not None:
        rate, is_found = default / 4, False
        if trials := [trial for trial in advice.trials if trial.strategy == space.plain]:
            rate, is_found = plain_rate(trials, advice.budget)
        rate = _short(min(rate, 10 * default))
        plain = [] if is_found else [(space.plain, {"lr": rate})]
        # Where the budget leaves room, a higher rate may still learn less.
        borne = min(rate, best_learning_rate(trials))
        candidates = {
            name: _with_rates(of, candidates[space.plain], borne) for name, of in candidates.items()
        }
    protected = chain(_openings(advice, candidates), _suggestions(advice, candidates))
    plains_turn = not tried or tried[-1][0] != space.plain
    proposals = chain(plain, protected) if plains_turn else chain(protected, plain)
    return next((proposal for proposal in proposals if proposal not in tried), None)


def _with_rates(candidate: Candidate, plain: Candidate, borne: float) -> Candidate:
    """Models differ a hundredfold in the rates that they bear, so a fixed range would waste most trials."""
    assert plain.rate
    factor = 1 if candidate.is_adapter == plain.is_adapter else _ADAPTER_FACTOR
    # A very loose or very tight budget says little about where a protected training learns best.
    low = min(_LOWEST * borne, plain.rate / 4)
    high = min(max(_HIGHEST * borne, plain.rate / 2), 10 * plain.rate)
    ranges = {"lr": (factor * low, factor * high), **candidate.ranges}
    return replace(
        candidate, ranges=ranges, defaults=candidate.defaults | {"lr": factor * _LIKELIEST * borne}
    )


def _openings(advice: Advice, candidates: Mapping[str, Candidate]) -> Iterator[Proposal]:
    for name, candidate in islice(candidates.items(), _OPENING_TRIALS):
        if all(trial.strategy != name for trial in advice.trials):
            yield name, _within(candidate, candidate.defaults)


def _within(candidate: Candidate, values: Mapping[str, float]) -> dict[str, float]:
    """A value for each searched setting: in its range, and short enough to type."""
    return {key: _short(min(max(values[key], low), high)) for key, (low, high) in candidate.ranges.items()}


def _short(value: float) -> float:
    return float(f"{value:.2g}")


def _suggestions(advice: Advice, candidates: Mapping[str, Candidate]) -> Iterator[Proposal]:
    """By the tree-structured Parzen estimator, which prefers any trial within the budget to all beyond it."""
    strategies: dict[str, BaseDistribution] = {"strategy": CategoricalDistribution(list(candidates))}
    with _quietly():
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=False, seed=len(advice.trials))
        study = optuna.create_study(direction="minimize", sampler=sampler)
        for trial in advice.trials:
            study.add_trial(_as_optunas(trial, advice, candidates[trial.strategy], strategies))
    for _ in range(_DRAWS):
        with _quietly():
            asked = study.ask(strategies)
            candidate = candidates[name := asked.params["strategy"]]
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
    nearest = held or next(iter(trial.points), None)
    rise = nearest.general_rise if nearest else trial.stopped_rise
    return optuna.trial.create_trial(
        params=params,
        distributions=distributions,
        value=math.log(held.domain_ppl if held else advice.base_domain_ppl),
        constraints={"budget": math.inf if rise is None else rise - (trial.limit or advice.budget)},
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
