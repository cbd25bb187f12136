"""Scores on outside benchmarks and on question sets, as a result stores them."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean, variance

from pydantic import Field, PositiveInt

from clbench.results.record import Record
from clbench.results.table import Table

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

    def cell(self) -> str:
        return f"{self.value:.3f}" + ("" if self.stderr is None else f" ± {self.stderr:.3f}")


class ProbeScore(Record):
    rows: PositiveInt
    metrics: dict[str, ProbeMetric] = Field(min_length=1)

    @property
    def headline(self) -> str:
        """Length-normalised accuracy where a task has it, as papers report."""
        return next(name for name in (*_HEADLINE_METRICS, *self.metrics) if name in self.metrics)


def probe_cells(stage: Mapping[str, ProbeScore]) -> dict[str, str]:
    return {
        f"{name} ({score.headline}, n={score.rows})": score.metrics[score.headline].cell()
        for name, score in stage.items()
    }


def probe_tables(probes: Mapping[str, Mapping[str, ProbeScore]]) -> list[Table]:
    columns = [probe_cells(stage) for stage in probes.values()]
    lines = dict.fromkeys(line for column in columns for line in column)
    rows = [[line, *(column.get(line, "-") for column in columns)] for line in lines]
    return [Table("Probes (± one standard error)", ["", *probes], rows)] if rows else []
