"""Resolves a request's strategies and settings. Nothing here loads a model or reads data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from clbench.config.errors import UserError, unknown
from clbench.config.kinds import KINDS, KindDescription
from clbench.config.request import Request
from clbench.config.settings import PRESETS, RunSettings, differences, validated
from clbench.data.streams import Stream
from clbench.runs.plan.registry import StrategyClass, available, find
from clbench.strategy.base import Strategy
from clbench.strategy.combination import Combination, is_built_in
from clbench.strategy.hooks import overrides
from clbench.training.foreign import ForeignLoop, foreign_loop
from clbench.training.seeds import reseed


@dataclass(frozen=True)
class Resolved:
    model: str
    settings: RunSettings
    overrides: dict[str, Any]
    fits_rate: bool
    """Whether a trial is still to choose `lr`, in which case `settings` has the rate that it starts from."""


def find_parts(strategies: Sequence[str | type[Strategy]]) -> list[StrategyClass]:
    return sorted(map(find, strategies), key=lambda part: part.name)


class Configuration:
    """The strategy is made at once. The shared settings wait for the kind of task, which the data decides."""

    def __init__(
        self, request: Request, found: list[StrategyClass], stream: Stream, notes: list[str]
    ) -> None:
        if request.preset not in PRESETS:
            raise unknown("preset", request.preset, PRESETS)
        self._request, self._stream = request, stream
        self._given = _by_owner(request.settings)
        self._inherited = _by_owner(request.inherited)
        self._of_stream = _by_owner(stream.spec.settings(request.preset))
        names = [part.name for part in found]
        if strangers := self._given.keys() - {"", *names}:
            owner = min(strangers)
            key = f"{owner}.{next(iter(self._given[owner]))}"
            raise UserError(f"The setting '{key}' belongs to no strategy of this run ({', '.join(names)}).")
        for owner in sorted(self._of_stream.keys() - {"", *names, *available()}):
            notes.append(f"The stream has settings for '{owner}', which is no known strategy.")
        self._found = found
        self.strategy = self._make_strategy()

    def _make_strategy(self) -> Combination:
        found, parts = self._found, {}
        for part in found:
            if part.name in parts:
                raise UserError(f"The strategy '{part.name}' is named twice.")
            values = self._of_stream.get(part.name, {}) | self._inherited_by(part)
            values |= self._given.get(part.name, {})
            if len(found) > 1 and issubclass(part.cls, ForeignLoop):
                raise UserError(f"'{part.name}' cannot combine with others: it brings its own training loop.")
            reseed(self._request.seed, part.name, "init")
            parts[part.name] = part.cls(_own_settings(part.name, part.cls.Settings, values))
        return Combination(parts)

    def _inherited_by(self, part: StrategyClass) -> dict[str, Any]:
        """Defaults are left out, because a strategy may refuse a setting that has no effect."""
        fields = part.cls.Settings.model_construct().model_dump(mode="json")
        defaults = {key.lower(): value for key, value in fields.items()}
        return {
            key: value
            for key, value in self._inherited.get(part.name, {}).items()
            if key in self._of_stream.get(part.name, {}) or defaults.get(key, value) != value
        }

    def resolve(self, kind: KindDescription, processes: int = 1) -> Resolved:
        if not self._stream.built_in:
            self._add_defaults(_by_owner(kind.own_stream_defaults))
        request, stream, strategy = self._request, self._stream, self.strategy
        for name, part in strategy.by_name.items():
            if kind.name not in part.traits.kinds:
                served = " and ".join(part.traits.kinds).replace("_", " ")
                reason = f": {part.incompatible[kind.name]}" if kind.name in part.incompatible else ""
                raise UserError(
                    f"'{name}' is a strategy for {served}, "
                    f"but '{stream.spec.name}' is a {kind.title} stream{reason}."
                )
        layers = [self._of_stream.get("", {}), strategy.defaults(kind.name, request.preset)]
        # What a user wrote in a stream file beats a strategy's defaults, which beat a built-in stream's.
        weaker, stronger = layers if stream.built_in else reversed(layers)
        defaults = {**kind.presets[request.preset], **weaker, **stronger}
        default_model = defaults.pop("model")
        given = self._inherited.get("", {}) | self._given.get("", {})
        settings = validated(RunSettings, defaults | given)
        changed = differences(settings, validated(RunSettings, defaults).model_dump(mode="json"))
        for name, part in strategy.by_name.items():
            own = part.Settings.model_construct()
            if name in self._of_stream:
                own = _own_settings(name, part.Settings, self._of_stream[name])
            changed |= differences(part.settings, own.model_dump(mode="json"), f"{name}.")
        _refuse_other_kinds_settings(kind, settings)
        _refuse_to_cap_every_row(settings)
        _refuse_what_cannot_be_shared(strategy, settings, processes)
        _refuse_scoring_an_unfinished_task(strategy, settings)
        rate_is_open = self._leaves_rate_open(kind)
        if rate_is_open and "lr" in given:
            changed["lr"] = settings.lr  # Even at the preset's value, because it prevents the trial.
        return Resolved(
            request.model or default_model, settings, changed, rate_is_open and "lr" not in changed
        )

    def _add_defaults(self, defaults: Mapping[str, Mapping[str, Any]]) -> None:
        for part in self._found:
            if part.name in defaults and is_built_in(part.cls):
                self._of_stream[part.name] = {**defaults[part.name], **self._of_stream.get(part.name, {})}
                self.strategy = self._make_strategy()

    def _leaves_rate_open(self, kind: KindDescription) -> bool:
        """Whether a trial chooses the rate unless the request sets it."""
        preset = self._request.preset
        if not kind.fits_rate or preset != "quick" or self._stream.built_in:
            return False
        # A strategy that sets a rate and also steers by general text fits its steps to the model by itself.
        is_paced = any(
            part.traits.steers_by_probes and "lr" in part.defaults(kind.name, preset)
            for part in self.strategy.parts
        )
        return not is_paced and "lr" not in self._of_stream.get("", {})


def _by_owner(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Settings by the name of their strategy, with the shared ones under the empty name."""
    owned: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        owner, _, name = key.strip().lower().rpartition(".")
        owned.setdefault(owner, {})[name] = value
    return owned


def _own_settings(name: str, schema: type[BaseModel], values: Mapping[str, Any]) -> BaseModel:
    spelling = {key.lower(): key for key in schema.model_fields}
    return validated(schema, {spelling.get(key, key): value for key, value in values.items()}, f"{name}.")


def _refuse_other_kinds_settings(kind: KindDescription, settings: RunSettings) -> None:
    for other in KINDS.values():
        for key in set(other.own_settings) - set(kind.own_settings):
            if getattr(settings, key) != RunSettings.model_fields[key].default:
                raise UserError(f"{key} is a setting of {other.title}, but this is a {kind.title} stream.")


def _refuse_to_cap_every_row(settings: RunSettings) -> None:
    if not settings.withhold and (settings.train_size or settings.eval_split == "validation"):
        raise UserError("withhold=false trains on every row, so it needs train_size=all and eval_split=test.")


def _refuse_scoring_an_unfinished_task(strategy: Combination, settings: RunSettings) -> None:
    if not settings.eval_every:
        return
    for name, part in strategy.by_name.items():
        if isinstance(part, ForeignLoop):
            raise UserError(f"eval_every cannot score inside a task of '{name}', which brings its own loop.")
        if overrides(type(part), "forward") and overrides(type(part), "end_task"):
            raise UserError(
                f"eval_every cannot score inside a task of '{name}', whose prediction is complete only "
                "once the task has ended."
            )


def _refuse_what_cannot_be_shared(strategy: Combination, settings: RunSettings, processes: int) -> None:
    if processes > 1 and foreign_loop(strategy):
        raise UserError(f"'{strategy.names[0]}' brings its own loop, which runs in one process only.")
    if not settings.shard:
        return
    for name, part in strategy.by_name.items():
        if not part.traits.shardable or part.traits.uses_teacher:
            raise UserError(f"'{name}' cannot be sharded with these settings. Leave out shard=true.")
    if processes == 1:
        raise UserError("shard=true needs several processes. Start clbench with `torchrun`.")
