"""The results that the app shows, kept up to date as runs finish."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from clbench.config.errors import UserError
from clbench.reporting.board import Board, boards_of
from clbench.reporting.captions import titles
from clbench.reporting.entry import Entry, Study, files_in, read_entry_or_study
from clbench.results.store import shipped_results


class _Stamp(NamedTuple):
    file: Path
    shipped: bool
    size_and_mtime: tuple[int, int] | None


@dataclass(frozen=True)
class Contents:
    folders: Sequence[Path]
    with_shipped: bool
    boards: dict[str, Board]
    """By key."""
    titles: dict[str, str]
    problems: list[str]
    latest_own: str | None
    """The key of the board that has the user's latest run."""
    studies: list[Study]
    """The latest first."""


class ResultIndex:
    def __init__(self, folders: Sequence[Path], shipped: bool) -> None:
        self._folders = folders
        self._shipped = shipped_results() if shipped else []
        self._read: dict[_Stamp, Entry | Study | str] = {}
        self._contents: Contents | None = None
        self._lock = Lock()  # Each visitor has a thread.

    def contents(self) -> Contents:
        """Only files that are new or have changed are read."""
        with self._lock:
            stamps = self._stamps()
            if self._contents is None or stamps != list(self._read):
                self._read = {s: self._read.get(s) or _read(s) for s in stamps}
                self._contents = self._arranged()
            return self._contents

    def _stamps(self) -> list[_Stamp]:
        own = [run for place in self._folders for run in files_in(place)]
        stamps: dict[object, _Stamp] = {}
        for run, shipped in [*((run, True) for run in self._shipped), *((run, False) for run in own)]:
            try:
                found = run.stat()
            except OSError:
                stamps[run] = _Stamp(run, shipped, None)
                continue
            inode = found.st_dev, found.st_ino  # One file may be reached through two of the folders.
            stamps.setdefault(inode, _Stamp(run, shipped, (found.st_size, found.st_mtime_ns)))
        return list(stamps.values())

    def _arranged(self) -> Contents:
        found = self._read.values()
        boards = boards_of((each for each in found if isinstance(each, Entry)), bool(self._shipped))
        studies = [each for each in found if isinstance(each, Study)]
        latest = max(filter(_latest_own, boards), key=_latest_own, default=None)
        return Contents(
            self._folders,
            bool(self._shipped),
            {b.key: b for b in boards},
            titles(boards),
            [each for each in found if isinstance(each, str)],
            latest.key if latest else None,
            sorted(studies, key=lambda study: study.finished_at, reverse=True),
        )


@cache
def index_for(which: str, *folders: str) -> ResultIndex:
    """From the script's arguments: `shipped` or `own`, then the user's folders."""
    return ResultIndex([Path(folder) for folder in folders], which == "shipped")


def _read(stamp: _Stamp) -> Entry | Study | str:
    """What the file holds, or the reason why it is left out."""
    try:
        return read_entry_or_study(stamp.file, stamp.shipped)
    except UserError as error:
        return str(error)


def _latest_own(board: Board) -> str:
    return max((entry.run.finished_at for entry in board.entries if not entry.shipped), default="")
