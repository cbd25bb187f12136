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
from clbench.strategy.combination import Combination
from clbench.strategy.hooks import overrides
from clbench.training.foreign import ForeignLoop, foreign_loop
from clbench.training.seeds import reseed


@dataclass(frozen=True)
class Resolved:
    model: str
    settings: RunSettings
    overrides: dict[str, Any]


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
        self._of_stream = _by_owner(stream.spec.settings(request.preset))
        names = [part.name for part in found]
        if strangers := self._given.keys() - {"", *names}:
            owner = min(strangers)
            key = f"{owner}.{next(iter(self._given[owner]))}"
            raise UserError(f"The setting '{key}' belongs to no strategy of this run ({', '.join(names)}).")
        for owner in sorted(self._of_stream.keys() - {"", *names, *available()}):
            notes.append(f"The stream has settings for '{owner}', which is no known strategy.")
        parts = {}
        for part in found:
            if part.name in parts:
                raise UserError(f"The strategy '{part.name}' is named twice.")
            values = self._of_stream.get(part.name, {}) | self._given.get(part.name, {})
            if len(found) > 1 and issubclass(part.cls, ForeignLoop):
                raise UserError(f"'{part.name}' cannot combine with others: it brings its own training loop.")
            reseed(request.seed, part.name, "init")
            parts[part.name] = part.cls(_own_settings(part.name, part.cls.Settings, values))
        self.strategy = Combination(parts)

    def resolve(self, kind: KindDescription, processes: int = 1) -> Resolved:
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
        settings = validated(RunSettings, defaults | self._given.get("", {}))
        changed = differences(settings, validated(RunSettings, defaults).model_dump(mode="json"))
        for name, part in strategy.by_name.items():
            own = part.Settings.model_construct()
            if name in self._of_stream:
                own = _own_settings(name, part.Settings, self._of_stream[name])
            changed |= differences(part.settings, own.model_dump(mode="json"), f"{name}.")
        _refuse_other_kinds_settings(kind, settings)
        _refuse_what_cannot_be_shared(strategy, settings, processes)
        _refuse_scoring_an_unfinished_task(strategy, settings)
        return Resolved(request.model or default_model, settings, changed)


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
