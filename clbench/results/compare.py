"""Runs side by side."""

from collections.abc import Sequence
from itertools import permutations
from statistics import fmean
from typing import Any

from ..errors import UserError
from .schema import Result
from .table import Table

_ALL_PAIRS_UP_TO = 4
_PROTOCOL_SETTINGS = ("train_size", "eval_size", "eval_split", "epochs", "max_length")


def protocol(result: Result) -> dict[str, Any]:
    """What runs must share for their scores to be comparable."""
    shared = {"tasks": result.tasks, "data": result.data_fingerprint, "model": result.model.fingerprint}
    return shared | {name: result.settings.get(name) for name in _PROTOCOL_SETTINGS}


def compare(results: Sequence[Result]) -> tuple[list[Table], list[str]]:
    """The tables, and a warning for each run that is not comparable with the first."""
    if len({result.kind for result in results}) > 1:
        raise UserError(
            "Language-modelling and classification runs cannot be compared. Name runs of one kind."
        )
    names = [f"#{position}" for position in range(1, len(results) + 1)]
    runs = [
        [name, result.strategy, result.stream, str(result.seed), _overrides(result)]
        for name, result in zip(names, results, strict=True)
    ]
    tables = [
        Table("Runs", ["", "strategy", "stream", "seed", "changed settings"], runs),
        _side_by_side("After the last task", names, [result.headline() for result in results]),
        _side_by_side("Cost", names, [result.cost.lines() for result in results]),
        _worse_samples(names, results),
    ]
    warnings = [
        f"{name} is not comparable with #1: they differ in {', '.join(differing)}."
        for name, result in zip(names, results, strict=True)
        if (
            differing := [
                key for key, value in protocol(result).items() if value != protocol(results[0])[key]
            ]
        )
    ]
    return [table for table in tables if table.rows], warnings


def share_worse(errors: Sequence[float], others: Sequence[float]) -> float:
    """The percentage of samples with a higher error. A tie counts for neither side."""
    return 100 * fmean(error > other for error, other in zip(errors, others, strict=True))


def _overrides(result: Result) -> str:
    return " ".join(f"{key}={value}" for key, value in result.overrides.items())


def _side_by_side(title: str, names: list[str], columns: list[dict[str, str]]) -> Table:
    lines = dict.fromkeys(line for column in columns for line in column)
    return Table(
        title, ["", *names], [[line, *(column.get(line, "-") for column in columns)] for line in lines]
    )


def _worse_samples(names: list[str], results: Sequence[Result]) -> Table:
    errors = [result.final_errors() for result in results]
    sets = list(dict.fromkeys(name for by_set in errors for name in by_set))
    rows = []
    for a, b in permutations(range(len(results)), 2):
        shown = len(results) <= _ALL_PAIRS_UP_TO or 0 in (a, b)
        if shown and errors[a] and errors[b] and protocol(results[a]) == protocol(results[b]):
            shares = [
                f"{share_worse(errors[a][s], errors[b][s]):.1f}%" if s in errors[a] else "-" for s in sets
            ]
            rows.append([f"{names[a]} worse than {names[b]}", *shares])
    return Table("Share of samples on which a run is worse", ["", *sets], rows)
