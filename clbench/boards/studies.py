"""Results that are about one user's model, and so are on no board: those of `measure`."""

from pathlib import Path
from typing import NamedTuple

from clbench.boards.entry import MAX_BOARD_MEGABYTES, Entry, read_entry
from clbench.protocol.errors import NotARun
from clbench.results.store import read_result


class Study(NamedTuple):
    path: Path
    title: str
    finished_at: str


def read_entry_or_study(file: Path, shipped: bool = False) -> Entry | Study:
    try:
        return read_entry(file, shipped)
    except NotARun:
        result = read_result(file, MAX_BOARD_MEGABYTES)
        title = f"{result.stages[-1].name} against {result.model.name.rstrip('/').rpartition('/')[2]}"
        return Study(file, title + f" · {result.stream}" * bool(result.tasks), result.finished_at)
