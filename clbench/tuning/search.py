"""The search for a strategy's best settings: the ranges that it covers, and the point to try next."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from clbench.config.errors import UserError
from clbench.config.identity import PROTOCOL_SETTINGS, SHARED, setting_key
from clbench.config.settings import RunSettings
from clbench.strategy.combination import Combination

Ranges = Mapping[str, tuple[float, float]]
Point = dict[str, float]

_FINEST_STEP = 1e-3


def search_ranges(strategy: Combination, kind: str, rate: float) -> Ranges:
    """The ranges that the strategy's parts declare for this kind of task.

    Unless a part declares one, that of lr goes from a tenth to ten times `rate`.
    """
    ranges: dict[str, Any] = {"lr": (float(f"{rate / 10:g}"), float(f"{rate * 10:g}"))}
    shared = RunSettings.model_fields.keys() - {*PROTOCOL_SETTINGS}
    names = {part: name for name, part in strategy.by_name.items()}
    # The part that chooses which weights train comes last, so that its range of lr wins.
    for part in (*strategy.parts, strategy.owner_of("phases")):
        declared = part.search(kind)
        for key, bounds in declared.items():
            own = key in part.Settings.model_fields
            if not (own or key in shared) or (bounds and not 0 < bounds[0] < bounds[1]):
                raise UserError(
                    f"The `search` of '{names[part]}' must map its settings, or lr, to (low, high) with "
                    f"0 < low < high. It has {key}: {bounds}."
                )
            ranges[setting_key(names[part] if own else SHARED, key.lower())] = bounds
    return {key: bounds for key, bounds in ranges.items() if bounds}


def next_point(ranges: Ranges, trials: Iterable[tuple[Point, float]]) -> Point | None:
    """The next point of a compass search, or None if it has tried all that it would.

    `trials` holds the points so far with their scores, of which higher is better. The search is replayed
    from them, so it can go on from stored trials. It starts in the middle of the ranges, on a log scale. Each
    setting in turn is moved down and up from the best point, by a third of its range, and then by half
    as much in each further round.
    """
    scores = {frozenset(point.items()): score for point, score in trials}
    # A position gives each setting as a share of the way through its range.
    best, best_score = dict.fromkeys(ranges, 0.5), -math.inf

    def positions() -> Iterator[Point]:
        yield best
        step = 1 / 3
        while step > _FINEST_STEP:
            for key in ranges:
                yield from [best | {key: min(max(best[key] + move, 0), 1)} for move in (-step, step)]
            step /= 2

    for position in positions():
        point = {key: _value(share, *ranges[key]) for key, share in position.items()}
        score = scores.get(frozenset(point.items()))
        if score is None:
            return point
        if score > best_score:
            best, best_score = position, score
    return None


def two_digits(value: float) -> float:
    """Rounded, so that a setting is short enough to type."""
    return float(f"{value:.2g}")


def _value(share: float, low: float, high: float) -> float:
    value = min(max(two_digits(low * (high / low) ** share), low), high)
    return round(value) if isinstance(low, int) and isinstance(high, int) else value
