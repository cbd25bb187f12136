"""Looks for the highest learning rate at which plain training stays within the budget."""

import math
from collections.abc import Sequence

from clbench.results.advice import Trial

_MOST_TRIALS = 6
_AIM = 0.9
"""The share of the limit, in loss, that a guess aims to use."""
_LARGEST_STEP = 4


def plain_rate(trials: Sequence[Trial], budget: float) -> tuple[float, bool]:
    """From plain training's trials: the best guess at that rate, and whether to stop looking for it."""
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
    return guess, len(trials) >= _MOST_TRIALS


def best_learning_rate(trials: Sequence[Trial]) -> float:
    """That of the trial that learned most, whatever it forgot. Infinite if none was scored."""
    scored = [(trial.points[-1].domain_ppl, trial.settings["lr"]) for trial in trials if trial.points]
    return min(scored)[1] if scored else math.inf


def _extrapolated(losses: dict[float, float], aim: float) -> float:
    """General loss rises as a power of the rate: that through the two nearest trials, or else about 1.5."""
    known = [(rate, loss) for rate, loss in losses.items() if 0 < loss < math.inf]
    if not known:
        return math.nan
    (rate, loss), *others = sorted(known, key=lambda pair: abs(math.log(pair[1] / aim)))
    power = math.log(others[0][1] / loss) / math.log(others[0][0] / rate) if others else 1.5
    return rate * min((aim / loss) ** (1 / max(power, 1)), _LARGEST_STEP)


def _unscaled_loss(trial: Trial) -> float:
    rise = trial.points[-1].general_rise if trial.points else trial.stopped_rise
    return math.inf if rise is None else math.log1p(rise)
