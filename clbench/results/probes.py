"""Scores on outside benchmarks and on question sets, as a result stores them."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean, variance

from pydantic import Field, PositiveInt

from clbench.results.record import Record

_HEADLINE_METRICS = ("acc_norm", "acc", "exact_match")


class ProbeMetric(Record):
    value: float
    stderr: float | None
    per_row: list[float] | None = None
    """For a metric that is a plain mean over rows."""
    task_rows: list[PositiveInt] | None = None
    """In a group, how many of those each task has. The error is then pooled over the tasks."""
    higher_is_better: bool = True

    def follows_from(self, rows: Sequence[float]) -> bool:
        ends = [0, *accumulate(self.task_rows or [len(rows)])]
        if ends[-1] != len(rows):
            return False
        tasks = [rows[start:end] for start, end in pairwise(ends)]
        error = 0.0
        if min(map(len, tasks)) > 1:
            squares = sum((len(task) - 1) * variance(task) for task in tasks)
            error = math.sqrt(squares / (len(rows) - len(tasks)) / len(rows))
        pairs = ((self.value, fmean(rows)), (self.stderr or 0.0, error))
        return all(math.isclose(stated, found, abs_tol=1e-6) for stated, found in pairs)


class ProbeScore(Record):
    rows: PositiveInt
    metrics: dict[str, ProbeMetric] = Field(min_length=1)

    @property
    def headline(self) -> str:
        """Length-normalised accuracy where a task has it, as papers report."""
        return next(name for name in (*_HEADLINE_METRICS, *self.metrics) if name in self.metrics)
