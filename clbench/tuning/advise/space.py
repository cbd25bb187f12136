"""The strategies that are searched, the ranges of their settings, and the plan of each trial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from clbench.config.errors import OutOfMemory, UserError
from clbench.config.kinds import LANGUAGE_MODELLING
from clbench.config.request import Request, split_names
from clbench.config.settings import Size, validated
from clbench.data.general import JUDGED_WINDOWS
from clbench.data.hub import data_folders
from clbench.data.streams import find_stream
from clbench.data.tasks import open_tasks
from clbench.runs.plan.planner import Plan, make_plan
from clbench.tuning.search import Ranges, search_ranges

_PLAIN, _ADAPTER, _ANCHOR = "plain", "lora", "anchor"
# Our best method comes first. Merging methods are absent because every trial is scaled back anyway, and those
# that hold earlier tasks, such as EWC, because they do nothing for the base model's general text.
_STRATEGIES = ("anchor", _PLAIN, "anchor+replay", "anchor+lora", "replay", "lora")
_LOWEST_PLAIN_RATE = 1 / 64
"""As a share of the default. Models differ a hundredfold in the rates that keep a budget."""
_HIGHEST_PLAIN_RATE = 4
_SMALLEST_LIMIT = 1e-6  # To a strategy, a budget of 0 means none.
_VALIDATION_SIZE = 32
"""The rows of each task that score a trial. Few are enough, as all trials are compared on the same rows."""


class _Sizes(BaseModel):
    """The sizes of the recommended run. Those of a quick run would train on only a few pages."""

    train_size: Size = None
    eval_size: Size = JUDGED_WINDOWS


class Space:
    def __init__(self, request: Request, size: int, no_old_data: bool, adapters_only: bool) -> None:
        """Checks the data, the model and every strategy. Trials train on `size` examples of each task."""
        assert request.budget is not None
        self._request, self._budget = request, request.budget
        self._shared: dict[str, Any] = {}
        self.notes: list[str] = []
        stream = find_stream(request.stream, self.notes)
        opened = open_tasks(stream, request.tasks, data_folders(request.data_dirs), self.notes)
        if not opened.kind.scores_general_text:
            raise UserError(
                f"'{stream.spec.name}' is a {opened.kind.title} stream, but a budget limits general "
                "perplexity, which only language modelling and generation have."
            )
        self.general_chats = opened.general_chats
        of_texts = opened.kind is LANGUAGE_MODELLING
        given = {key.strip().lower(): value for key, value in stream.spec.presets.get("quick", {}).items()}
        given |= request.settings
        sizes = validated(_Sizes, {key: given[key] for key in given.keys() & _Sizes.model_fields.keys()})
        self.full_size: int | str = sizes.train_size or "all"
        self._test_size = sizes.eval_size or "all"
        # A general text judges the budget, so only a source that the stream sets apart may be replayed.
        has_old_text = of_texts and opened.replay is not None
        self._replay = {} if has_old_text else {"replay.general": False}
        barred = {"replay"} if no_old_data or not (has_old_text or len(opened.tasks) > 1) else set()
        self.size: int | str = size
        self.plain = "cpt" if of_texts else "finetune"
        if adapters_only or self._needs_adapters():
            adapters_only, self.plain = True, _ADAPTER
        names = [
            self.plain if name == _PLAIN else name
            for name in _STRATEGIES
            if barred.isdisjoint(parts := split_names(name)) and (_ADAPTER in parts or not adapters_only)
        ]
        self._refuse_idle_settings(names)
        first = self.plan(self.plain)
        self.notes = list(dict.fromkeys([*self.notes, *first.notes]))
        self._default_rate = opened.kind.presets["quick"]["lr"]
        self.ranges = self._ranges(names)
        self.strategies = list(self.ranges)

    def _needs_adapters(self) -> bool:
        """Whether the model is quantised, or too large for all its weights to train."""
        plan = self.plan(self.plain)
        self.notes += plan.notes
        kind = plan.kind
        if kind.is_quantised or kind.pretrained.saved_bits:
            self.notes.append("Only adapters are searched, because the model is quantised.")
            return True
        try:
            plan.check_memory()
        except OutOfMemory:
            self.notes.append(f"Only adapters are searched: to train all weights takes {plan.memory}.")
            return True
        return False

    def _refuse_idle_settings(self, names: list[str]) -> None:
        parts = {part for name in names for part in split_names(name)}
        for key in self._request.settings:
            if _owner(key) not in {"", *parts}:
                searched = ", ".join(sorted(parts))
                raise UserError(f"The setting '{key}' belongs to no strategy that is searched ({searched}).")

    def _ranges(self, names: list[str]) -> dict[str, Ranges]:
        """For each strategy, the ranges of the settings that the user has not fixed.

        A strategy that cannot serve this model is left out, unless the user's settings may be to blame.
        """
        found: dict[str, Ranges] = {}
        fixed = self._request.settings
        for name in names:
            try:
                plan = self.plan(name)
                ranges = dict(search_ranges(plan.strategy, plan.kind.description.name, plan.kind.settings.lr))
                if {_ANCHOR, _ADAPTER}.isdisjoint(split_names(name)):
                    rate = self._default_rate
                    ranges["lr"] = (_LOWEST_PLAIN_RATE * rate, _HIGHEST_PLAIN_RATE * rate)
                found[name] = {key: bounds for key, bounds in ranges.items() if key not in fixed}
            except UserError as error:
                if any(_owner(key) in split_names(name) for key in fixed):
                    raise
                self.notes.append(f"{name} is left out: {error}")
        return found

    def request(self, strategy: str, searched: Mapping[str, Any], limit: float, size: int | str) -> Request:
        """The run that trains as a trial did, on `size` examples and within `limit`, and scores test rows."""
        parts = split_names(strategy)
        fixed = {**self._replay, **self._request.settings}
        settings = {key: value for key, value in fixed.items() if _owner(key) in {"", *parts}}
        settings |= {"train_size": size, "eval_size": self._test_size, **searched}
        if _ANCHOR in parts:
            settings["anchor.budget"] = max(limit, _SMALLEST_LIMIT)
        else:
            parts.append("budget")
            settings["budget.rise"] = max(limit, _SMALLEST_LIMIT)
        return replace(self._request, strategies=parts, settings=settings)

    def plan(
        self,
        strategy: str,
        searched: Mapping[str, Any] | None = None,
        limit: float | None = None,
        on_test: bool = False,
    ) -> Plan:
        request = self.request(strategy, searched or {}, self._budget if limit is None else limit, self.size)
        if not on_test:
            request.settings.update(eval_split="validation", eval_size=_VALIDATION_SIZE)
        return make_plan(request, shared=self._shared, is_ranked=False)

    def limit_to(self, size: int | None) -> int | None:
        """Lets trials train on at most `size` examples of a task. Returns None if that leaves none out."""
        if size is not None and (isinstance(self.full_size, str) or size < self.full_size):
            self.size = size + 1
            if any(len(task.train) > size for task in self.plan(self.plain).kind.tasks):
                self.size = size
                return size
        self.size = self.full_size
        return None


def _owner(setting: str) -> str:
    return setting.rpartition(".")[0]
