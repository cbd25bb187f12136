"""Turns what the user asked for into a checked plan. Whatever can be refused is refused here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .configuration import Configuration, Request, find_parts
from .data.embedded import DEFAULT_PROBE
from .data.hub import data_folders
from .data.questions import read_questions
from .data.selection import Selection, fingerprint, select
from .data.sources import Source, open_source
from .data.spec import PROBE, TaskSpec
from .data.streams import Stream, find_stream
from .errors import UserError
from .kinds import KINDS, Kind
from .probes.loading import load_probes, question_probe
from .probes.probe import Probe
from .results.schema import ModelRecord
from .settings import RunSettings
from .strategy.base import Strategy
from .strategy.combination import Combination
from .strategy.registry import Found


@dataclass(frozen=True)
class Plan:
    request: Request
    stream: Stream
    found: list[Found]
    strategy: Combination
    kind: Kind
    model: ModelRecord
    selections: list[Selection]
    probes: list[Probe]
    overrides: dict[str, Any]
    notes: list[str]

    @property
    def strategy_name(self) -> str:
        return "+".join(self.strategy.names)

    @property
    def code(self) -> list[str]:
        return [part.code_fingerprint() for part in self.found]

    def data_fingerprint_of(self, tasks: int) -> str:
        """Of that many first tasks, and of the general probe if there is one."""
        return fingerprint([*self.selections[:tasks], *self.selections[len(self.kind.tasks) :]])


def make_plan(request: Request, processes: int = 1) -> Plan:
    """Checks what is cheap to check first; the model, which may need a download, comes last."""
    notes: list[str] = []
    found = find_parts(request.strategies)
    stream = find_stream(request.stream, notes)
    configuration = Configuration(request, found, stream, notes)
    data_dirs = data_folders(request.data_dirs)
    kind_type, sources = _open_sources(stream, request.tasks, data_dirs, notes)
    resolved = configuration.resolve(kind_type, processes)
    strategy, settings = configuration.strategy, resolved.settings
    probes = _probes(request, stream, sources, kind_type, settings, data_dirs, notes)
    if probes and strategy.defines_prediction:
        notes.append("Probes call the model itself, so they do not pass through the strategy's `forward`.")
    selections = [select(source, settings, kind_type.labelled, notes) for source in sources]
    kind = kind_type(kind_type.load(resolved.model, as_saved=settings.shard), settings)
    strategy.accept(kind.model, settings)
    kind.read(selections, notes)
    _refuse_tasks_without_targets(kind, strategy)
    notes = list(dict.fromkeys(notes))  # Files are read more than once.
    return Plan(
        request,
        stream,
        found,
        strategy,
        kind,
        kind.pretrained.record,
        selections,
        probes,
        resolved.overrides,
        notes,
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
