"""A row of a board: one strategy with one code and one choice of settings, over seeds."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from more_itertools import map_reduce

from clbench.boards.entry import Entry
from clbench.boards.intervals import Estimate, over_seeds
from clbench.protocol.identity import PROTOCOL_SETTINGS, RUNTIME_SETTINGS
from clbench.protocol.views import COSTS, Measure, View
from clbench.results.outcome import Outcome, RunSamples
from clbench.results.schema import Result

BASE_MODEL = "base model"
MARKS = {
    "stores data": "keeps examples of earlier tasks",
    "general text": "trains on general text as well",
    "task identity": "is told which task a text belongs to",
    "grows": "adds weights as tasks arrive",
    "masks": "trains among each task's own classes, by `mask_classes`",
}


@dataclass(frozen=True, eq=False)
class BoardRow:
    name: str
    """Unique on its board."""
    entries: Sequence[Entry]
    """One for each seed. The base model has none."""
    outcomes: Sequence[dict[str, Outcome]]
    yours: bool = False
    superseded: int = 0
    """Earlier runs of the same seeds, which do not count."""
    _estimates: dict[tuple[str, str], Estimate | None] = field(default_factory=dict, repr=False)

    @property
    def for_reference(self) -> bool:
        """Untrained, or trained on all data so far: neither is a way to learn continually."""
        return not self.entries or bool(self.entries[0].run.traits.get("rereads_tasks"))

    def samples(self, view: View) -> list[RunSamples]:
        return [by_view[view.name].samples for by_view in self.outcomes if view.name in by_view]

    def estimate(self, measure: Measure, view: View) -> Estimate | None:
        if (key := (measure.key, view.name)) not in self._estimates:
            values = self._values(measure, view)
            self._estimates[key] = over_seeds(value / measure.unit for value in values if value is not None)
        return self._estimates[key]

    def _values(self, measure: Measure, view: View) -> list[float | None]:
        if measure in COSTS:
            return [getattr(entry.run.cost, measure.key) for entry in self.entries]
        return [each[view.name].figures.get(measure.key) for each in self.outcomes if view.name in each]

    def marks(self, view: View) -> list[str]:
        if not self.entries:
            return []
        traits, settings = self.entries[0].run.traits, self.entries[0].run.settings
        task_id = traits.get("task_id")
        applies = {
            "stores data": traits.get("stores_examples"),
            "general text": traits.get("uses_general_data"),
            "task identity": task_id == "required" or (task_id == "optional" and view.tells_task),
            "grows": traits.get("grows"),
            "masks": settings.get("mask_classes"),
        }
        return [mark for mark in MARKS if applies[mark]]


def rows_of(entries: Iterable[Entry], mark_yours: bool) -> list[BoardRow]:
    """Shipped runs and a user's own never share a row, even with the same settings."""
    groups = map_reduce(
        entries, lambda e: (e.shipped, e.run.strategy, json.dumps(_method(e.run), sort_keys=True))
    )
    firsts = [group[0] for group in groups.values()]
    rows = []
    for group, name in zip(groups.values(), _names(firsts, mark_yours), strict=True):
        latest = {entry.run.seed: entry for entry in sorted(group, key=lambda e: e.run.finished_at)}
        counted = [latest[seed] for seed in sorted(latest)]
        outcomes = [entry.outcomes for entry in counted]
        yours = mark_yours and not group[0].shipped
        rows.append(BoardRow(name, counted, outcomes, yours, superseded=len(group) - len(latest)))
    return rows


def numbered(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Makes the names unique, by adding #2, #3 and so on to those that repeat or are taken."""
    seen, unique = Counter(taken), []
    for name in names:
        while seen[name]:
            seen[name] += 1
            name = f"{name} #{seen[name]}"
        seen[name] += 1
        unique.append(name)
    return unique


def _method(run: Result) -> dict[str, Any]:
    """What the runs of one row share."""
    left_out = (*PROTOCOL_SETTINGS, *RUNTIME_SETTINGS)
    settings = {k: v for k, v in run.flat_settings(with_neutral=False).items() if k not in left_out}
    return settings | {f"{name}@code": str(code) for name, code in run.code.items()}


def _names(firsts: list[Entry], mark_yours: bool) -> list[str]:
    """Each row's strategy and changed settings, and where those are the same, the settings that differ."""

    def name(entry: Entry, more: Iterable[str] = ()) -> str:
        method, strategy = _method(entry.run), entry.run.strategy
        keys = [key for key in dict.fromkeys([*entry.run.overrides, *more]) if key in method]
        words = [f"{key}={_formatted(method[key])}" for key in keys]
        words = [word.removeprefix(f"{strategy}.").removeprefix(f"{strategy}@") for word in words]
        return " ".join([strategy, *words, *["(yours)"] * (mark_yours and not entry.shipped)])

    values: dict[str, dict[str, set[str]]] = {}
    for entry in firsts:
        among_namesakes = values.setdefault(name(entry), {})
        for key, value in _method(entry.run).items():
            among_namesakes.setdefault(key, set()).add(repr(value))
    return numbered(
        (name(e, (key for key, seen in values[name(e)].items() if len(seen) > 1)) for e in firsts),
        [BASE_MODEL],
    )


def _formatted(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
