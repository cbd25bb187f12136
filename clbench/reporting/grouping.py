"""Which runs share a board."""

import hashlib
from collections.abc import Iterable
from typing import Any

from more_itertools import map_reduce

from clbench.config.identity import PROTOCOL_SETTINGS
from clbench.reporting.entry import Entry
from clbench.results.schema import Result


def protocol(run: Result) -> dict[str, Any]:
    """What a board's runs in one order share. Its hash is the board's key in addresses and file names."""
    counted = run.settings.keys() - run.neutral_settings
    questions = sorted((name, of.fingerprint) for name, of in run.questions.items())
    return {
        "tasks": run.tasks,
        "data": (
            run.data_fingerprint,
            run.description.unit,
            [(n, size.eval_examples) for n, size in run.data.items()],
        ),
        "use of the hub": "hub" in map(run.data_origins.get, run.data),
        "model": run.model.fingerprint,
        **{name: run.settings.get(name) for name in PROTOCOL_SETTINGS if name in counted},
        **({"questions": questions} if questions else {}),
    }


def protocol_in_any_order(run: Result) -> dict[str, Any] | None:
    """None for a result of schema 1, whose one fingerprint depends on the order."""
    if not all(size.fingerprint for size in run.data.values()):
        return None
    rows = sorted((name, size.fingerprint, size.eval_examples) for name, size in run.data.items())
    return protocol(run) | {"tasks": sorted(run.tasks), "data": (run.description.unit, rows)}


def grouped(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Each board's runs by its key, the shipped ones first and then the oldest.

    The key comes from the first of them, so later runs leave it as it is. Runs of schema 1 follow a newer run
    in their order to its board.
    """
    by_age = sorted(entries, key=lambda entry: (not entry.shipped, entry.run.finished_at, entry.run.tasks))
    keys = [hashlib.sha256(repr(protocol(entry.run)).encode()).hexdigest()[:10] for entry in by_age]
    keyed = list(zip(keys, by_age, strict=True))
    pools = {key: repr(shared) for key, entry in keyed if (shared := protocol_in_any_order(entry.run))}
    groups = map_reduce(keyed, lambda item: pools.get(item[0], item[0]))
    return {group[0][0]: [entry for _, entry in group] for group in groups.values()}
