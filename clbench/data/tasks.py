"""Opens a stream's tasks, and finds their kind and the general text that is scored beside them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from clbench.config.errors import UserError
from clbench.config.kinds import GENERATION, KINDS, KindDescription
from clbench.config.notes import Note, NoteCode
from clbench.data.general import embedded_general
from clbench.data.sources import Source, open_source
from clbench.data.spec import GENERAL_NAME, TaskSpec
from clbench.data.streams import Stream


@dataclass(frozen=True)
class OpenTasks:
    kind: KindDescription
    tasks: list[Source]
    general: list[Source]
    """The general texts, which are scored and never trained."""
    replay: Source | None = None
    """General text that strategies may train on, if the stream keeps that apart from what it scores."""
    guarded: Sequence[TaskSpec] = ()
    """The embedded texts that are scored only to hold a budget. Opening them first takes some seconds."""
    general_chats: Sequence[Source] = ()
    """The user's general conversations, whose answers a budget keeps. They are never trained."""
    defaults: Sequence[TaskSpec] = ()
    """The embedded texts that are among `general` because the stream has none of its own."""

    def with_budget(self) -> "OpenTasks":
        """With all the general texts on which a budget holds among those that are scored."""
        return replace(self, general=[*self.general, *open_embedded(self.guarded)], guarded=())

    def scoring_only(self, names: Sequence[str]) -> "OpenTasks":
        """Leaves the default general texts that `names` lacks unscored. A budget still holds on them."""
        others = [spec for spec in self.defaults if spec.name not in names]
        scored = [source for source in self.general if source.name not in {spec.name for spec in others}]
        return replace(self, general=scored, guarded=[*others, *self.guarded]) if scored else self


def open_embedded(specs: Iterable[TaskSpec]) -> list[Source]:
    return [open_source(spec, Path(), (), []) for spec in specs]


def open_tasks(
    stream: Stream, names: Sequence[str] | None, data_dirs: Sequence[Path], notes: list[str]
) -> OpenTasks:
    """The named tasks in the given order, or all of them. Columns are checked; no file is read in full."""
    sources = stream.open(names, data_dirs, notes)
    if not sources:
        raise UserError("--tasks names no task.")
    general_specs = {task.name: task for task in stream.spec.tasks if task.is_general_text}
    tasks = [source for source in sources if source.name not in general_specs]
    kind = kind_of(stream, tasks or sources)
    if not kind.scores_general_text:
        if any(task.questions for task in stream.spec.tasks if task.task_names()[0] in stream.chosen(names)):
            raise UserError(f"Questions score a language model, but '{stream.spec.name}' is {kind.title}.")
        return OpenTasks(kind, sources, [])
    if not tasks or (names is not None and len(tasks) < len(sources)):
        named = next(source.name for source in sources if source.name in general_specs)
        raise UserError(
            f"'{named}' is general text: it is always scored and never trained. Name other tasks."
        )
    notes += [
        f"Task '{task.name}' is trained. If it is general text to be scored only, give it `role: probe`."
        for task in tasks
        if task.name.casefold().startswith(f"{GENERAL_NAME}-")
    ]

    def opened(specs: Iterable[TaskSpec]) -> list[Source]:
        return [open_source(spec, stream.folder, data_dirs, notes, stream.spec.kind) for spec in specs]

    general, chats = texts_and_chats(opened(general_specs.values()), kind)
    guarded, defaults = embedded_general(stream.spec), []
    if not general:
        count = 1 if stream.built_in else len(guarded)  # The built-in streams' boards score Wikipedia alone.
        defaults, guarded = guarded[:count] or embedded_general()[:1], guarded[count:]
        general, corpora = open_embedded(defaults), ", ".join(str(spec.embedded) for spec in defaults)
        text = f"The stream has no general text of its own, so it gets embedded text: {corpora}."
        notes.append(Note(text, NoteCode.DEFAULT_GENERAL_TEXT))
    replay = opened(task for task in stream.spec.tasks if task.role == "replay")
    return OpenTasks(kind, tasks, general, replay[0] if replay else None, guarded, chats, defaults)


def texts_and_chats(general: list[Source], kind: KindDescription) -> tuple[list[Source], list[Source]]:
    """Divides a stream's own general sources. `kind` is that of its tasks."""
    chats = [source for source in general if source.holds_chats]
    if chats and kind is not GENERATION:
        raise UserError(
            f"'{chats[0].name}' holds conversations, but the tasks are texts. Move it out of this stream, "
            "and give it to `clbench measure` as a --stream of its own."
        )
    return [source for source in general if not source.holds_chats], chats


def kind_of(stream: Stream, sources: list[Source]) -> KindDescription:
    parts = {part for source in sources for part in source.parts}
    fitting = [kind for kind in KINDS.values() if kind.key_column in parts]
    kind = KINDS[stream.spec.kind] if stream.spec.kind else fitting[-1]
    if lacking := [source.name for source in sources if kind.key_column not in source.parts]:
        having = [source.name for source in sources if kind.key_column in source.parts]
        raise UserError(
            f"Task '{lacking[0]}' has no {kind.key_column} column"
            + (f", but '{having[0]}' has. " if having else ". ")
            + f"Add one, pick tasks with --tasks, or say `kind: {fitting[0].name}` in a stream file."
        )
    return kind
