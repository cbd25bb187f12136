"""A row of a board: one strategy with one code and one choice of settings, over orders and seeds."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from more_itertools import map_reduce

from clbench.config.identity import PROTOCOL_SETTINGS, RUNTIME_SETTINGS
from clbench.config.views import COSTS, Measure, View
from clbench.reporting.entry import Entry
from clbench.reporting.families import REFERENCE, about_run
from clbench.reporting.table import estimate_text
from clbench.results.about import About
from clbench.results.intervals import Estimate, means_by_order, mix_of_orders, over_seeds, spread_over_orders
from clbench.results.outcome import Outcome, Pair, RunSamples
from clbench.results.schema import Result
from clbench.results.submission import Submission

BASE_MODEL = "base model"
COMMONEST_CLASS = "commonest class"
OPEN_BOOK = "base model, given the document"
MARKS = {
    "stores data": "keeps examples of earlier tasks",
    "general text": "trains on general text as well",
    "task identity": "is told which task a text belongs to",
    "grows": "adds weights as tasks arrive",
    "steers by general text": "adjusts its training by validation rows of the general texts that score it",
    "own inference": "answers through code of its own, and so cannot be served as a plain model",
    "masks": "trains among each task's own classes",
}


@dataclass(frozen=True, eq=False)
class BoardRow:
    name: str
    """Unique on its board."""
    entries: Sequence[Entry]
    """One for each of its `pairs`. An untrained reference has none."""
    outcomes: Sequence[dict[str, Outcome]]
    yours: bool = False
    superseded: int = 0
    """Earlier runs of the same orders and seeds, which do not count."""
    _estimates: dict[tuple[str, str], Estimate | None] = field(default_factory=dict, repr=False)

    @property
    def for_reference(self) -> bool:
        """Whether it is untrained, or trained on all data so far. Neither is a way to learn continually."""
        return not self.entries or bool(self.entries[0].run.traits.get("rereads_tasks"))

    @cached_property
    def about(self) -> About:
        about = about_run(self.entries[0].run) if self.entries else About(full_name=self.name)
        return about.model_copy(update={"family": REFERENCE}) if self.for_reference else about

    @property
    def submission(self) -> Submission | None:
        return self.entries[0].run.submission if self.entries else None

    @cached_property
    def pairs(self) -> tuple[Pair, ...]:
        return tuple(_pair(entry.run) for entry in self.entries)

    @cached_property
    def orders(self) -> frozenset[tuple[tuple[str, ...], float]]:
        """Each order with its share of the runs, which is its weight in the row's mean."""
        return mix_of_orders(self.pairs)

    def spread_over_orders(self, view: View) -> Estimate | None:
        return spread_over_orders(self._scores_with_orders(view))

    def worst_order(self, view: View) -> Estimate | None:
        """The mean score in the order that suits the row least."""
        means = means_by_order(self._scores_with_orders(view))
        return Estimate(min(means, key=lambda mean: view.score.sign * mean)) if means else None

    def _scores_with_orders(self, view: View) -> Iterable[tuple[tuple[str, ...], float | None]]:
        return zip((pair.order for pair in self.pairs), self._values(view.score, view), strict=False)

    def tuned_settings(self) -> str:
        """As `--set` takes them."""
        if not self.submission:
            return ""
        run = self.entries[0].run
        tuned = self.submission.best(run.views()[0].score.sign).settings
        return " ".join(f"{key}={value:g}" for key, value in tuned.items())

    def samples(self, view: View) -> list[RunSamples]:
        return [by_view[view.name].samples for by_view in self.outcomes if view.name in by_view]

    def estimate(self, measure: Measure, view: View) -> Estimate | None:
        if (key := (measure.key, view.name)) not in self._estimates:
            values = [None if v is None else v / measure.unit for v in self._values(measure, view)]
            self._estimates[key] = over_seeds(values, (pair.order for pair in self.pairs))
        return self._estimates[key]

    def score_text(self, view: View, with_margin: bool = True) -> str:
        return estimate_text(self.estimate(view.score, view), view.score.decimals, with_margin)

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
            "steers by general text": traits.get("steers_by_probes"),
            "own inference": traits.get("plain_model") is False,  # Older results do not say.
            "masks": settings.get("mask_classes"),
        }
        return [mark for mark in MARKS if applies[mark]]


def rows_of(entries: Iterable[Entry], mark_yours: bool) -> list[BoardRow]:
    """Shipped runs and a user's own never share a row, and nor do submitted runs and others."""
    # Of two rows with one name the second gets a number, and a submitted row must keep its name.
    submitted_first = sorted(entries, key=lambda entry: not entry.run.submission)
    groups = map_reduce(
        submitted_first,
        lambda e: (e.shipped, e.run.strategy, _entered_as(e.run), json.dumps(_method(e.run), sort_keys=True)),
    )
    firsts = [group[0] for group in groups.values()]
    rows = []
    for group, name in zip(groups.values(), _names(firsts, mark_yours), strict=True):
        latest = {_pair(entry.run): entry for entry in sorted(group, key=lambda e: e.run.finished_at)}
        counted = [latest[pair] for pair in sorted(latest)]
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


def _pair(run: Result) -> Pair:
    return Pair(run.seed, tuple(run.tasks))


def _entered_as(run: Result) -> tuple[str, str] | None:
    return (run.submission.board, run.submission.row) if run.submission else None


def _method(run: Result) -> dict[str, Any]:
    """What the runs of one row share."""
    left_out = (*PROTOCOL_SETTINGS, *RUNTIME_SETTINGS)
    settings = {k: v for k, v in run.flat_settings(with_neutral=False).items() if k not in left_out}
    return settings | {f"{name}@code": str(code) for name, code in run.code.items()}


def run_name(run: Result, more: Iterable[str] = ()) -> str:
    """The strategy with the settings that were changed, and with the settings named in `more`.

    A submitted run has the name that it was entered under, which leaves out what was tuned.
    """
    method = _method(run)
    start, changed = (run.submission.row, {}) if run.submission else (run.strategy, run.overrides)
    words = [_assignment(run, key, method[key]) for key in dict.fromkeys([*changed, *more]) if key in method]
    return " ".join([start, *words])


def _names(firsts: list[Entry], mark_yours: bool) -> list[str]:
    """Each row's `run_name`, and where those are the same, the settings that differ."""

    def name(entry: Entry, more: Iterable[str] = ()) -> str:
        yours = " (yours)" if mark_yours and not entry.shipped else ""
        return run_name(entry.run, more) + yours

    values: dict[object, dict[str, set[str]]] = {}
    namesakes = [values.setdefault((name(entry), _entered_as(entry.run)), {}) for entry in firsts]
    for entry, among in zip(firsts, namesakes, strict=True):
        for key, value in _method(entry.run).items():
            among.setdefault(key, set()).add(repr(value))
    differing = ([key for key, seen in among.items() if len(seen) > 1] for among in namesakes)
    return numbered(map(name, firsts, differing), [BASE_MODEL, COMMONEST_CLASS, OPEN_BOOK])


def _assignment(run: Result, key: str, value: Any) -> str:
    return f"{key}={_formatted(value)}".removeprefix(f"{run.strategy}.").removeprefix(f"{run.strategy}@")


def _formatted(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
