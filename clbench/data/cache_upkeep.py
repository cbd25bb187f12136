"""Keeps the cache within its size limit, and readable by its owner alone.

The user may have named a folder that holds other files, so only paths of the cache's own form are touched.
"""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clbench.config.errors import UserError

LIMIT_VARIABLE = "CLBENCH_CACHE_GB"
PINNED = "pinned"
_DEFAULT_GIGABYTES = 10
_HEADROOM = 0.05
"""The share of the limit that trimming leaves free, so that the folder is not listed at every write."""
_IN_USE_SECONDS = 24 * 3600
"""A run opens a pinned file several times, so one that was asked for this recently is not removed."""
_OWN_PATH = re.compile(
    rf"[0-9a-f]{{12}}/[0-9a-f]{{2}}/([0-9a-f]{{64}}|[0-9a-f-]{{36}}\.draft)|{PINNED}/[0-9a-f]{{64}}/.+"
)
_room: dict[Path, float] = {}
"""By cache folder: the bytes that this process may add before it trims again."""


class _File(NamedTuple):
    used: float
    size: int
    name: str
    """Its path inside the cache."""


def size_limit() -> float:
    """In bytes."""
    given = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given) * 10**9
    raise UserError(f"{LIMIT_VARIABLE} is the cache's limit in gigabytes, such as 10, not {given!r}.")


def make_private_folder(folder: Path) -> None:
    """Makes a folder two levels inside the cache, level by level, as `mkdir` gives parents no mode."""
    for level in (folder.parents[1], folder.parent, folder):
        level.mkdir(0o700, parents=True, exist_ok=True)


def mark_used(file: Path) -> None:
    with suppress(OSError):  # A cache that is read-only can still be read.
        os.utime(file)


def count_new_file(file: Path) -> None:
    """Trims the cache at a process's first write, and again whenever it has used up the headroom."""
    cache = file.parents[2]
    _room[cache] = _room.get(cache, 0) - file.stat().st_size
    if _room[cache] < 0:
        limit = size_limit()
        _trim(cache, limit * (1 - _HEADROOM))
        _room[cache] = limit * _HEADROOM


def _trim(cache: Path, most_bytes: float) -> None:
    """Removes the files that were used longest ago, whichever version of clbench wrote them."""
    # A file that cannot fit goes first, or it would displace all the others on its way out.
    files = sorted(_own_files(cache), key=lambda file: (file.size <= most_bytes, file.used))
    total = sum(size for _, size, _ in files)
    for used, size, name in files:
        if total <= most_bytes:
            break
        if not (name.startswith(PINNED) and time.time() - used < _IN_USE_SECONDS):
            with suppress(OSError):
                (cache / name).unlink(missing_ok=True)
                total -= size
    for top in {name.partition("/")[0] for _, _, name in files}:
        with suppress(OSError):
            (cache / top).chmod(0o700)  # Earlier versions left their folders open to everyone.


def _own_files(cache: Path) -> Iterator[_File]:
    for top in ("[0-9a-f]" * 12, PINNED):
        for file in cache.glob(f"{top}/*/*"):
            if _OWN_PATH.fullmatch(name := "/".join(file.parts[-3:])):
                with suppress(OSError):  # Another process may have removed it.
                    found = file.lstat()
                    yield _File(found.st_mtime, found.st_size, name)
