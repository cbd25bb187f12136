"""Collects what is logged in training, for the result and for any trackers."""

import math
from collections import defaultdict

from clbench.results.schema import Curves
from clbench.training.processes import Processes


class CurveLog:
    """One task's curves."""

    def __init__(self, curves: Curves, processes: Processes) -> None:
        self._curves = curves
        self._processes = processes
        self._pending: list[tuple[str, float, float]] = []

    def add(self, name: str, value: float, weight: float = 1.0) -> None:
        self._pending.append((name, value, weight))

    def flush(self, step: int) -> dict[str, float]:
        """Records, and returns, the mean of what all processes have added since the last time."""
        sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for pending in self._processes.gather(self._pending):
            for name, value, weight in pending:
                sums[name][0] += value * weight
                sums[name][1] += weight
        self._pending = []
        means = {name: total / weight for name, (total, weight) in sums.items() if weight}
        for name, mean in means.items():
            if math.isfinite(mean):  # JSON has no other numbers.
                self._curves.setdefault(name, {})[step] = float(f"{mean:.7g}")
        return means
