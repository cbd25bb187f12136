"""Turns what the user asked for into a checked plan. Whatever can be refused is refused here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from .data.embedded import DEFAULT_PROBE
from .data.hub import data_folders
from .data.questions import read_questions
from .data.selection import Selection, fingerprint, select
from .data.sources import Source, open_source
from .data.spec import PROBE, TaskSpec
from .data.streams import Stream, find_stream
from .errors import UserError, unknown
from .kinds import KINDS, Kind
from .probes.loading import load_probes, question_probe
from .probes.probe import Probe
from .results.schema import ModelRecord
from .settings import PRESETS, RunSettings, differences, validated
from .strategy.base import Strategy
from .strategy.combination import Combination
from .strategy.registry import Found, available, find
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
    probes: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    request: Request
    stream: Stream
    found: list[Found]
    strategy: Combination
    kind: Kind
    selections: list[Selection]
    probes: list[Probe]
    overrides: dict[str, Any]
    notes: list[str]

    @property
    def strategy_name(self) -> str:
        return "+".join(self.strategy.names)

    @property
    def model(self) -> ModelRecord:
        return self.kind.pretrained.record

    @property
    def code(self) -> list[str]:
        return [part.code_fingerprint() for part in self.found]

    def data_fingerprint_of(self, tasks: int) -> str:
        """Of that many first tasks, and of the general probe if there is one."""
        return fingerprint([*self.selections[:tasks], *self.selections[len(self.kind.tasks) :]])


def make_plan(request: Request, processes: int = 1) -> Plan:
    """Checks what is cheap to check first; the model, which may need a download, comes last."""
    if request.preset not in PRESETS:
        raise unknown("preset", request.preset, PRESETS)
    notes: list[str] = []
    given = {key.strip().lower(): value for key, value in request.settings.items()}
    found = sorted(map(find, request.strategies), key=lambda part: part.name)
    stream = find_stream(request.stream, notes)
    of_stream, of_stream_for_parts = _stream_preset(stream, request.preset, found, notes)
    strategy = _combine(found, of_stream_for_parts | given, request.seed)
    data_dirs = data_folders(request.data_dirs)
    kind_type, sources = _open_sources(stream, request.tasks, data_dirs, notes)
    for name, part in strategy.by_name.items():
        if kind_type.name not in part.traits.kinds:
            raise UserError(
                f"'{name}' is a strategy for {' and '.join(part.traits.kinds)}, "
                f"but '{stream.spec.name}' is a {kind_type.name} stream.".replace("_modelling", " modelling")
            )

    layers = [of_stream, strategy.defaults(kind_type.name, request.preset)]
    # What a user wrote in a stream file beats a strategy's defaults, which beat a built-in stream's.
    weaker, stronger = layers if stream.built_in else reversed(layers)
    defaults = {**kind_type.presets[request.preset], **weaker, **stronger}
    default_model = defaults.pop("model")
    settings = validated(RunSettings, defaults | {key: given[key] for key in given if "." not in key})
    overrides = differences(settings, validated(RunSettings, defaults).model_dump(mode="json"))
    for name, part in strategy.by_name.items():
        overrides |= differences(part.settings, _part_defaults(name, part, of_stream_for_parts), f"{name}.")
    _refuse_what_cannot_be_shared(strategy, settings, processes)

    probes = _probes(request, stream, sources, kind_type, settings, data_dirs, notes)
    if probes and strategy.defines_prediction:
        notes.append("Probes call the model itself, so they do not pass through the strategy's `forward`.")
    selections = [select(source, settings, kind_type.labelled, notes) for source in sources]
    kind = kind_type(kind_type.load(request.model or default_model, as_saved=settings.shard), settings)
    strategy.accept(kind.model, settings)
    kind.read(selections, notes)
    _refuse_tasks_without_targets(kind, strategy)
    notes = list(dict.fromkeys(notes))  # Files are read more than once.
    return Plan(request, stream, found, strategy, kind, selections, probes, overrides, notes)


def _stream_preset(
    stream: Stream, preset: str, found: list[Found], notes: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The stream's shared settings, and those for the strategies of this run."""
    values = {key.strip().lower(): value for key, value in stream.spec.presets.get(preset, {}).items()}
    owners = {key: key.partition(".")[0] for key in values if "." in key}
    names = {part.name for part in found}
    notes += [
        f"The stream's setting '{key}' belongs to no known strategy."
        for key, owner in owners.items()
        if owner not in {*names, *available()}
    ]
    shared = {key: value for key, value in values.items() if key not in owners}
    return shared, {key: values[key] for key, owner in owners.items() if owner in names}


def _refuse_what_cannot_be_shared(strategy: Combination, settings: RunSettings, processes: int) -> None:
    if processes > 1 and strategy.foreign_loop:
        raise UserError(f"'{strategy.names[0]}' brings its own loop, which runs in one process only.")
    if not settings.shard:
        return
    for name, part in strategy.by_name.items():
        if not part.traits.shardable:
            raise UserError(f"'{name}' cannot be sharded with these settings. Leave out shard=true.")
    if processes == 1:
        raise UserError(
            "shard=true needs several processes. Start clbench with `accelerate launch` or `torchrun`."
        )


def _probes(
    request: Request,
    stream: Stream,
    sources: list[Source],
    kind: type[Kind],
    settings: RunSettings,
    data_dirs: list[Path],
    notes: list[str],
) -> list[Probe]:
    """Those named with --probes, then the question sets of the run's tasks."""
    files = {
        name: task.questions for task in stream.spec.tasks for name in task.task_names() if task.questions
    }
    asked = {source.name: files[source.name] for source in sources if source.name in files}
    if (request.probes or asked) and not kind.has_probe:
        raise UserError(
            f"Probes and questions score a language model, but '{stream.spec.name}' is {kind.name}."
        )
    questions = {
        name: read_questions(stream.folder / file.replace("\\", "/"), notes) for name, file in asked.items()
    }
    return load_probes(request.probes, settings.probe_size, data_dirs) + [
        question_probe(name, rows, settings.probe_size) for name, rows in questions.items()
    ]


def _combine(found: list[Found], given: Mapping[str, Any], seed: int) -> Combination:
    names = [part.name for part in found]
    for key in given:
        if "." in key and key.partition(".")[0] not in names:
            raise UserError(f"The setting '{key}' belongs to no strategy of this run ({', '.join(names)}).")
    parts = {}
    for part in found:
        if part.name in parts:
            raise UserError(f"The strategy '{part.name}' is named twice.")
        reseed(seed, part.name, "init")
        parts[part.name] = part.cls(_own_settings(part.name, part.cls.Settings, given))
    return Combination(parts)


def _own_settings(name: str, schema: type[BaseModel], given: Mapping[str, Any]) -> BaseModel:
    prefix = f"{name}."
    spelling = {field.lower(): field for field in schema.model_fields}
    own = {key.removeprefix(prefix): value for key, value in given.items() if key.startswith(prefix)}
    return validated(schema, {spelling.get(key, key): value for key, value in own.items()}, prefix)


def _part_defaults(name: str, part: Strategy, of_stream: Mapping[str, Any]) -> dict[str, Any]:
    if any(key.startswith(f"{name}.") for key in of_stream):
        return _own_settings(name, part.Settings, of_stream).model_dump(mode="json")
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
