"""Turns what the user asked for into a checked plan. Whatever can be refused is refused here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .data.embedded import DEFAULT_PROBE
from .data.hub import data_folders
from .data.selection import fingerprint, select
from .data.sources import Source, open_source
from .data.spec import PROBE, TaskSpec
from .data.streams import Stream, find_stream
from .errors import UserError, unknown
from .kinds import KINDS, Kind
from .results.schema import ModelRecord
from .settings import PRESETS, RunSettings, differences, validated
from .strategy.base import Strategy
from .strategy.combination import Combination
from .strategy.registry import Found, find
from .training.seeds import reseed


@dataclass(frozen=True)
class Request:
    strategies: Sequence[str | type[Strategy]]
    stream: str
    model: str | None = None
    preset: str = "quick"
    seed: int = 42
    tasks: Sequence[str] | None = None
    data_dirs: Sequence[str | Path] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    request: Request
    stream: Stream
    found: list[Found]
    strategy: Combination
    kind: Kind
    model: ModelRecord
    data_fingerprint: str
    origins: dict[str, str]
    overrides: dict[str, Any]
    notes: list[str]

    @property
    def strategy_name(self) -> str:
        return "+".join(self.strategy.names)


def make_plan(request: Request) -> Plan:
    """Checks what is cheap to check first; the model, which may need a download, comes last."""
    if request.preset not in PRESETS:
        raise unknown("preset", request.preset, PRESETS)
    notes: list[str] = []
    given = {key.strip().lower(): value for key, value in request.settings.items()}
    found = sorted(map(find, request.strategies), key=lambda part: part.name)
    strategy = _combine(found, given, request.seed)
    stream = find_stream(request.stream, notes)
    kind_type, sources = _open_sources(stream, request.tasks, data_folders(request.data_dirs), notes)
    for name, part in strategy.by_name.items():
        if kind_type.name not in part.traits.kinds:
            raise UserError(
                f"'{name}' is a strategy for {' and '.join(part.traits.kinds)}, "
                f"but '{stream.spec.name}' is a {kind_type.name} stream.".replace("_modelling", " modelling")
            )

    layers = [stream.spec.presets.get(request.preset, {}), strategy.defaults(kind_type.name, request.preset)]
    # What a user wrote in a stream file beats a strategy's defaults, which beat a built-in stream's.
    weaker, stronger = layers if stream.built_in else reversed(layers)
    defaults = {**kind_type.presets[request.preset], **weaker, **stronger}
    default_model = defaults.pop("model")
    settings = validated(RunSettings, defaults | {key: given[key] for key in given if "." not in key})
    overrides = differences(settings, validated(RunSettings, defaults).model_dump(mode="json"))
    for name, part in strategy.by_name.items():
        overrides |= differences(part.settings, _field_defaults(part), f"{name}.")

    selections = [select(source, settings, kind_type.labelled, notes) for source in sources]
    pretrained = kind_type.load(request.model or default_model)
    kind = kind_type(pretrained, selections, settings, notes)
    _refuse_tasks_without_targets(kind, strategy)
    notes = list(dict.fromkeys(notes))  # Files are read more than once.
    origins = {selection.name: selection.origin for selection in selections}
    return Plan(
        request,
        stream,
        found,
        strategy,
        kind,
        pretrained.record,
        fingerprint(selections),
        origins,
        overrides,
        notes,
    )


def _combine(found: list[Found], given: Mapping[str, Any], seed: int) -> Combination:
    names = [part.name for part in found]
    for key in given:
        if "." in key and key.partition(".")[0] not in names:
            raise UserError(f"The setting '{key}' belongs to no strategy of this run ({', '.join(names)}).")
    parts = {}
    for part in found:
        if part.name in parts:
            raise UserError(f"The strategy '{part.name}' is named twice.")
        prefix = f"{part.name}."
        spelling = {name.lower(): name for name in part.cls.Settings.model_fields}
        own = {key.removeprefix(prefix): value for key, value in given.items() if key.startswith(prefix)}
        values = {spelling.get(key, key): value for key, value in own.items()}
        reseed(seed, part.name, "init")
        parts[part.name] = part.cls(validated(part.cls.Settings, values, prefix))
    return Combination(parts)


def _field_defaults(part: Strategy) -> dict[str, Any]:
    return part.Settings.model_construct().model_dump(mode="json")


def _open_sources(
    stream: Stream, names: Sequence[str] | None, data_dirs: list[Path], notes: list[str]
) -> tuple[type[Kind], list[Source]]:
    """The stream's kind, and its chosen tasks followed by the probe if that kind has one."""
    sources = stream.open(names, data_dirs, notes)
    if not sources:
        raise UserError("--tasks names no task.")
    domains = [source for source in sources if not _is_probe(source.name)]
    kind = _kind_of(stream, domains or sources)
    if not kind.has_probe:
        return kind, sources
    if not domains or (names is not None and len(domains) < len(sources)):
        raise UserError(f"'{PROBE}' is the probe: it is always scored and never trained. Name other tasks.")
    probe = next((task for task in stream.spec.tasks if _is_probe(task.name)), None)
    if probe is None:
        notes.append(f"The stream has no task named '{PROBE}', so the embedded probe (Wikipedia) is used.")
        probe = TaskSpec(name=PROBE, embedded=DEFAULT_PROBE)
    return kind, [*domains, open_source(probe, stream.folder, data_dirs, notes)]


def _is_probe(name: str) -> bool:
    return name.casefold() == PROBE


def _kind_of(stream: Stream, sources: list[Source]) -> type[Kind]:
    labelled = [source.name for source in sources if source.labelled]
    unlabelled = [source.name for source in sources if not source.labelled]
    kind = KINDS[stream.spec.kind or ("classification" if labelled else "language_modelling")]
    if kind.labelled and unlabelled:
        raise UserError(
            f"Task '{unlabelled[0]}' has no label column"
            + (f", but '{labelled[0]}' has. " if labelled else ". ")
            + "Add one, pick tasks with --tasks, or say `kind: language_modelling` in a stream file."
        )
    return kind


def _refuse_tasks_without_targets(kind: Kind, strategy: Strategy) -> None:
    for task in kind.tasks:
        if not any(kind.total_weight(strategy.weigh(example)) > 0 for example in task.train):
            raise UserError(
                f"With these settings the strategy masks every target of task '{task.info.name}', "
                "so there is nothing to train on."
            )
