"""A few single runs side by side."""

from collections.abc import Sequence
from itertools import permutations
from statistics import fmean
from typing import Any

from clbench.reporting.grouping import protocol, protocol_in_any_order
from clbench.results.schema import Result
from clbench.results.table import Table

_ALL_PAIRS_UP_TO = 4


def side_by_side(results: Sequence[Result]) -> tuple[list[Table], list[str]]:
    """For runs of one kind: the tables, and a warning for each run that is not comparable with the first."""
    names = [f"#{position}" for position in range(1, len(results) + 1)]
    protocols = list(filter(None, map(protocol_in_any_order, results)))
    if len(protocols) < len(results):
        protocols = list(map(protocol, results))
    runs = [
        [name, result.strategy, result.stream, str(result.seed), _overrides(result)]
        for name, result in zip(names, results, strict=True)
    ]
    tables = [
        Table("Runs", ["", "strategy", "stream", "seed", "changed settings"], runs),
        _in_columns("After the last task", names, [result.headline() for result in results]),
        _in_columns("Cost", names, [result.cost.lines() for result in results]),
        _worse_samples(names, results, protocols),
    ]
    warnings = [
        f"{name} is not comparable with #1: they differ in {', '.join(differing)}."
        for name, own in zip(names, protocols, strict=True)
        if (differing := [key for key, value in own.items() if value != protocols[0][key]])
    ]
    warnings += [
        f"{name} learned the tasks in another order than #1."
        for name, result, own in zip(names, results, protocols, strict=True)
        if own == protocols[0] and result.tasks != results[0].tasks
    ]
    return [table for table in tables if table.rows], warnings


def share_worse(errors: Sequence[float], others: Sequence[float]) -> float:
    """The percentage of samples with a higher error. A tie counts for neither side."""
    return 100 * fmean(error > other for error, other in zip(errors, others, strict=True))


def _overrides(result: Result) -> str:
    return " ".join(f"{key}={value}" for key, value in result.overrides.items())


def _in_columns(title: str, names: list[str], columns: list[dict[str, str]]) -> Table:
    lines = dict.fromkeys(line for column in columns for line in column)
    return Table(
        title, ["", *names], [[line, *(column.get(line, "-") for column in columns)] for line in lines]
    )


def _worse_samples(names: list[str], results: Sequence[Result], protocols: Sequence[dict[str, Any]]) -> Table:
    errors = [result.final_errors() for result in results]
    sets = list(dict.fromkeys(name for by_set in errors for name in by_set))
    rows = []
    for a, b in permutations(range(len(results)), 2):
        shown = len(results) <= _ALL_PAIRS_UP_TO or 0 in (a, b)
        if shown and errors[a] and errors[b] and protocols[a] == protocols[b]:
            shares = [
                f"{share_worse(errors[a][s], errors[b][s]):.1f}%" if s in errors[a] else "-" for s in sets
            ]
            rows.append([f"{names[a]} worse than {names[b]}", *shares])
    return Table("Share of samples on which a run is worse", ["", *sets], rows)
