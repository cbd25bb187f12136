"""A row of a board: one strategy with one choice of settings, over seeds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import json

from .entry import Entry, Facts, Outcome
from .intervals import Estimate, Trial, over_seeds
from .views import COSTS, TASK_AWARE, Measure, View

PROTOCOL_SETTINGS = ("train_size", "eval_size", "eval_split", "epochs", "max_length")
# The first are the board's; the others change what is measured or how memory is used, not what is learned.
_NOT_THE_ROWS = {*PROTOCOL_SETTINGS, "probe_size", "probe_after", "gradient_checkpointing", "shard"}

BASE_MODEL = "base model"
MARKS = {
    "stores data": "keeps examples of earlier tasks",
    "general text": "trains on general text as well",
    "task identity": "is told which task a text belongs to",
    "grows": "adds weights as tasks arrive",
    "masks": "trains among each task's own classes, by `mask_classes`",
}


@dataclass(frozen=True, eq=False)
class Row:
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
        return not self.entries or bool(self.entries[0].facts.traits.get("rereads_tasks"))

    def trials(self, view: View) -> list[Trial]:
        return [by_view[view.name].trial for by_view in self.outcomes if view.name in by_view]

    def estimate(self, measure: Measure, view: View) -> Estimate | None:
        if (key := (measure.key, view.name)) not in self._estimates:
            values = [value / measure.unit for value in self._values(measure, view) if value is not None]
            self._estimates[key] = over_seeds(values) if values else None
        return self._estimates[key]

    def _values(self, measure: Measure, view: View) -> list[float | None]:
        if measure in COSTS:
            return [getattr(entry.facts.cost, measure.key) for entry in self.entries]
        return [each[view.name].figures.get(measure.key) for each in self.outcomes if view.name in each]

    def marks(self, view: View) -> list[str]:
        if not self.entries:
            return []
        traits, settings = self.entries[0].facts.traits, self.entries[0].facts.settings
        task_id = traits.get("task_id")
        applies = {
            "stores data": traits.get("stores_examples"),
            "general text": traits.get("uses_general_data"),
            "task identity": task_id == "required" or (task_id == "optional" and view == TASK_AWARE),
            "grows": traits.get("grows"),
            "masks": settings.get("mask_classes"),
        }
        return [mark for mark in MARKS if applies[mark]]


def rows_of(entries: Iterable[Entry], mark_yours: bool) -> list[Row]:
    """Shipped runs and a user's own never share a row, even with the same settings."""
    groups: dict[tuple[bool, str, bytes], list[Entry]] = {}
    for entry in entries:
        key = entry.shipped, entry.facts.strategy, json.encode(_settings(entry.facts), order="sorted")
        groups.setdefault(key, []).append(entry)
    rows = []
    for group, name in zip(groups.values(), _names(list(groups.values()), mark_yours), strict=True):
        latest = {entry.facts.seed: entry for entry in sorted(group, key=lambda e: e.facts.finished_at)}
        counted = [latest[seed] for seed in sorted(latest)]
        outcomes = [entry.outcomes for entry in counted]
        rows.append(
            Row(name, counted, outcomes, mark_yours and not group[0].shipped, len(group) - len(latest))
        )
    return rows


def numbered(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with a number after each that has come before."""
    seen, unique = Counter(taken), []
    for name in names:
        while seen[name]:
            seen[name] += 1
            name = f"{name} #{seen[name]}"
        seen[name] += 1
        unique.append(name)
    return unique


def _settings(facts: Facts) -> dict[str, Any]:
    own = {f"{name}.{key}": v for name, part in facts.strategy_settings.items() for key, v in part.items()}
    return {key: value for key, value in facts.settings.items() if key not in _NOT_THE_ROWS} | own


def _names(groups: list[list[Entry]], mark_yours: bool) -> list[str]:
    """Each names its changed settings. Where presets differ, that is not enough, and it names more."""

    def name(entry: Entry, more: Iterable[str] = ()) -> str:
        settings = _settings(entry.facts)
        keys = [key for key in dict.fromkeys([*entry.facts.overrides, *more]) if key in settings]
        words = [entry.facts.strategy, *(f"{key}={_spelt(settings[key])}" for key in keys)]
        words = [word.removeprefix(f"{entry.facts.strategy}.") for word in words]
        return " ".join(words + ["(yours)"] * (mark_yours and not entry.shipped))

    firsts = [group[0] for group in groups]
    values: dict[str, dict[str, set[str]]] = {}
    for entry in firsts:
        among_namesakes = values.setdefault(name(entry), {})
        for key, value in _settings(entry.facts).items():
            among_namesakes.setdefault(key, set()).add(repr(value))
    return numbered(
        (name(e, (key for key, seen in values[name(e)].items() if len(seen) > 1)) for e in firsts),
        [BASE_MODEL],
    )


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
