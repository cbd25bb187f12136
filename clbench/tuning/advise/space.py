"""The strategies that are searched, the ranges of their settings, and the plan of each trial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from clbench.config.errors import UserError
from clbench.config.kinds import LANGUAGE_MODELLING
from clbench.config.notes import NoteCode, has_code
from clbench.config.request import Request, split_names
from clbench.config.settings import Size, validated
from clbench.data.hub import data_folders
from clbench.data.streams import find_stream
from clbench.data.tasks import open_tasks
from clbench.runs.measure.texts import EVAL_SIZE
from clbench.runs.plan.planner import Plan, make_plan
from clbench.tuning.search import Ranges, search_ranges

_PLAIN, _ADAPTER = "plain", "lora"
# The likeliest to win come first. Merging methods are absent because every trial is scaled back anyway, and
# those that hold earlier tasks, such as EWC, because they do nothing for the base model's general text.
_STRATEGIES = (
    *("anchor", "replay", "anchor+lora", "anchor+replay", _PLAIN),
    *("lora+replay", "lora", "cacpt", "mofo"),
)
_VALIDATION_SIZE = 32
"""The rows of each task that score a trial. Few are enough, as all trials are compared on the same rows."""


class _Sizes(BaseModel):
    """The sizes of the recommended run. Those of a quick run would train on only a few pages."""

    train_size: Size = None
    eval_size: Size = EVAL_SIZE


class Space:
    def __init__(self, request: Request, size: int, no_old_data: bool, adapters_only: bool) -> None:
        """Checks the data, the model and every strategy. Trials train on `size` examples of each task."""
        self._request = request
        self._shared: dict[str, Any] = {}
        self.notes: list[str] = []
        stream = find_stream(request.stream, self.notes)
        opened = open_tasks(stream, request.tasks, data_folders(request.data_dirs), self.notes)
        if not opened.kind.scores_general_text:
            raise UserError(
                f"'{stream.spec.name}' is a {opened.kind.title} stream, but a budget limits general "
                "perplexity, which only language modelling and generation have."
            )
        of_texts = opened.kind is LANGUAGE_MODELLING
        self.plain = _ADAPTER if adapters_only else "cpt" if of_texts else "finetune"
        given = {key.strip().lower(): value for key, value in stream.spec.presets.get("quick", {}).items()}
        is_other_model = request.model and given.get("model", request.model) != request.model
        given |= request.settings
        sizes = validated(_Sizes, {key: given[key] for key in given.keys() & _Sizes.model_fields.keys()})
        self.full_size: int | str = sizes.train_size or "all"
        self._test_size = sizes.eval_size or "all"
        # Replaying the embedded general text would hold the budget on Wikipedia and on nothing else.
        has_default_text = any(has_code(note, NoteCode.DEFAULT_GENERAL_TEXT) for note in self.notes)
        has_old_text = of_texts and (opened.replay is not None or not has_default_text)
        self._replay = {} if has_old_text else {"replay.general": False}
        barred = set() if of_texts else {"cacpt"}
        if no_old_data or not (has_old_text or len(opened.tasks) > 1):
            barred.add("replay")
        elif has_old_text and opened.replay is None:
            self.notes.append(
                f"replay trains on other rows of '{opened.general[0].name}', by which the budget is held, so "
                "it may forget more elsewhere. Add a general-NAME of another kind, or give --no-old-data."
            )
        names = [
            self.plain if name == _PLAIN else name
            for name in _STRATEGIES
            if barred.isdisjoint(parts := split_names(name)) and (_ADAPTER in parts or not adapters_only)
        ]
        self._refuse_idle_settings(names)
        self.size: int | str = size
        first = self.plan(self.plain)
        if not first.kind.steering_texts():
            raise UserError("A budget limits general perplexity, but no general text can be scored here.")
        self.notes = list(dict.fromkeys([*self.notes, *first.notes]))
        self.ranges = self._own_ranges(names)
        self.strategies = list(self.ranges)
        # Plain training's default rate, or None if the user has fixed the rate.
        self.default_rate: float | None = first.kind.settings.lr
        if "lr" in request.settings:
            self.default_rate = None
        elif is_other_model and not adapters_only:
            # A stream's rate suits the stream's model, and another model may need ten times as much.
            self.default_rate = opened.kind.presets["quick"]["lr"]

    def _refuse_idle_settings(self, names: list[str]) -> None:
        parts = {part for name in names for part in split_names(name)}
        for key in self._request.settings:
            if _owner(key) not in {"", *parts}:
                searched = ", ".join(sorted(parts))
                raise UserError(f"The setting '{key}' belongs to no strategy that is searched ({searched}).")

    def _own_ranges(self, names: list[str]) -> dict[str, Ranges]:
        """For each strategy, the ranges of its settings other than lr.

        A strategy that cannot serve this model is left out, unless the user's settings may be to blame.
        """
        found: dict[str, Ranges] = {}
        fixed = self._request.settings
        for name in names:
            try:
                plan = self.plan(name)
                declared = search_ranges(plan.strategy, plan.kind.description.name, plan.kind.settings.lr)
                found[name] = {key: bounds for key, bounds in declared.items() if key not in {"lr", *fixed}}
            except UserError as error:
                if any(_owner(key) in split_names(name) for key in fixed):
                    raise
                self.notes.append(f"{name} is left out: {error}")
        return found

    def adds_adapter(self, strategy: str) -> bool:
        """Whether the strategy trains an adapter where plain training trains all the weights."""
        return _ADAPTER in split_names(strategy) and self.plain != _ADAPTER

    def settings(self, strategy: str, searched: Mapping[str, Any], size: int | str) -> dict[str, Any]:
        """All that a run needs to train as a trial did, on `size` examples, and to score the test rows."""
        owners = {"", *split_names(strategy)}
        fixed = {**self._replay, **self._request.settings}
        fixed = {key: value for key, value in fixed.items() if _owner(key) in owners}
        return fixed | {"train_size": size, "eval_size": self._test_size, **searched}

    def plan(self, strategy: str, searched: Mapping[str, Any] | None = None, on_test: bool = False) -> Plan:
        settings = self.settings(strategy, searched or {}, self.size)
        if not on_test:
            settings |= {"eval_split": "validation", "eval_size": _VALIDATION_SIZE}
        return make_plan(self.request(strategy, settings), shared=self._shared)

    def request(self, strategy: str, settings: dict[str, Any]) -> Request:
        return replace(self._request, strategies=split_names(strategy), settings=settings)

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
