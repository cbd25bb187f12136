"""Which settings a row's tuning trials try. The same scores always lead to the same trials."""

import math
from collections.abc import Callable, Iterator, Mapping

Ranges = Mapping[str, tuple[float, float]]
Point = dict[str, float]

_FINEST_STEP = 1e-3


def compass_search(ranges: Ranges, trials: int, score: Callable[[Point], float]) -> None:
    """Calls `score`, of which higher is better, on up to `trials` distinct points.

    It starts in the middle of the ranges, on a log scale. Each setting in turn is moved down and up from the
    best point so far, by a third of its range. Then the step is halved.
    """
    scores: dict[tuple[float, ...], float] = {}
    best = dict.fromkeys(ranges, 0.5)

    def candidates() -> Iterator[Point]:
        yield best
        step = 1 / 3
        while step > _FINEST_STEP:
            for key in ranges:
                yield from [best | {key: min(max(best[key] + move, 0), 1)} for move in (-step, step)]
            step /= 2

    for position in candidates():
        point = {key: _value(share, *ranges[key]) for key, share in position.items()}
        if (values := tuple(point.values())) in scores:
            continue
        to_beat = max(scores.values(), default=-math.inf)
        scores[values] = score(point)
        if scores[values] > to_beat:
            best = position
        if len(scores) == trials:
            return


def _value(share: float, low: float, high: float) -> float:
    value = min(max(float(f"{low * (high / low) ** share:.2g}"), low), high)
    return round(value) if isinstance(low, int) and isinstance(high, int) else value
