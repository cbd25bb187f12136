"""The results that the app shows, kept up to date as runs finish."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Lock

from clbench.boards.board import Board, boards_of
from clbench.boards.captions import titles
from clbench.boards.entry import Entry, read_entry
from clbench.protocol.errors import UserError
from clbench.results.store import results_in, shipped_results

_Stamp = tuple[Path, bool, tuple[int, int] | None]
"""A result file, whether it is shipped, and its size and time."""


@dataclass(frozen=True)
class Contents:
    folders: Sequence[Path]
    boards: dict[str, Board]
    """By key. That of the user's latest run is first."""
    titles: dict[str, str]
    problems: list[str]
    has_own_runs: bool


class ResultIndex:
    def __init__(self, folders: Sequence[Path], shipped: bool) -> None:
        self._folders = folders
        self._shipped = shipped_results() if shipped else []
        self._read: dict[_Stamp, Entry | str] = {}
        self._contents: Contents | None = None
        self._lock = Lock()  # Each visitor has a thread.

    def contents(self) -> Contents:
        """Only files that are new or have changed are read."""
        with self._lock:
            stamps = self._stamps()
            if self._contents is None or stamps != list(self._read):
                self._read = {stamp: self._read.get(stamp) or _entry(*stamp[:2]) for stamp in stamps}
                self._contents = self._arranged()
            return self._contents

    def _stamps(self) -> list[_Stamp]:
        own = [
            run for folder in self._folders for run in ([folder] if folder.is_file() else results_in(folder))
        ]
        stamps: dict[object, _Stamp] = {}
        for run, shipped in [*((run, True) for run in self._shipped), *((run, False) for run in own)]:
            try:
                found = run.stat()
            except OSError:
                stamps[run] = run, shipped, None
                continue
            # One file may be reached through two of the folders.
            stamps.setdefault(
                (found.st_dev, found.st_ino), (run, shipped, (found.st_size, found.st_mtime_ns))
            )
        return list(stamps.values())

    def _arranged(self) -> Contents:
        entries = [entry for entry in self._read.values() if isinstance(entry, Entry)]
        problems = [problem for problem in self._read.values() if isinstance(problem, str)]
        boards = sorted(boards_of(entries, mark_yours=bool(self._shipped)), key=_latest_own, reverse=True)
        has_own = not all(entry.shipped for entry in entries)
        return Contents(self._folders, {b.key: b for b in boards}, titles(boards), problems, has_own)


@cache
def index_for(which: str, *folders: str) -> ResultIndex:
    """From the script's arguments: `shipped` or `own`, then the user's folders."""
    return ResultIndex([Path(folder) for folder in folders], which == "shipped")


def _entry(run: Path, shipped: bool) -> Entry | str:
    try:
        return read_entry(run, shipped)
    except UserError as error:
        return str(error)


def _latest_own(board: Board) -> str:
    return max((entry.run.finished_at for entry in board.entries if not entry.shipped), default="")
