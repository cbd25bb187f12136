"""Reports a fault in a stream's own files at once, rather than after the seconds that torch takes to load."""

from collections.abc import Sequence
from pathlib import Path

from clbench.data.compression import format_of
from clbench.data.sources import open_source, task_files
from clbench.data.streams import find_streams
from clbench.data.tasks import kind_of

_SMALL_BYTES = 16 * 2**20


def check_local_files(name: str, tasks: Sequence[str] | None, earlier_streams: Sequence[str] = ()) -> None:
    """Raises what opening the tasks would, for those that are files. Nothing is downloaded."""
    stream = find_streams([*earlier_streams, name], [])
    chosen = set(stream.chosen(tasks))
    sources = []
    for task in stream.spec.tasks:
        if task.hub or task.comes_with_clbench or task.is_pinned or chosen.isdisjoint(task.task_names()):
            continue
        folder = stream.folder_of(task.task_names()[0])
        if not any(_is_slow_to_open(path) for files in task_files(task, folder, [], []) for path, _ in files):
            source = open_source(task, folder, [], [], stream.spec.kind)
            if not task.is_general_text:
                sources.append(source)
    if sources:
        kind_of(stream, sources)


def _is_slow_to_open(path: Path) -> bool:
    """These are parsed whole before they tell their columns."""
    return format_of(path) in (".json", ".txt") and path.stat().st_size > _SMALL_BYTES
