"""The folder that an export goes to. It ends up with one whole export, or with nothing."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clbench.config.errors import UserError
from clbench.runs.export.janitor import janitor

_OWN = ".clbench-export-"
"""Begins the names of an export's lock and draft."""


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """A folder to write to, whose contents move into `target` if the block ends without an error.

    The draft lies inside `target`, because files cannot be moved into a mount point from outside it.
    """
    _refuse_if_used(target)
    was_there = target.exists()
    target.mkdir(parents=True, exist_ok=True)
    lock, draft = target / f"{_OWN}lock", target / f"{_OWN}{uuid.uuid4().hex}"
    try:
        with _holding(lock), janitor() as remove_at_end:
            remove_at_end([draft, lock])
            _refuse_if_used(target)  # Another export may have finished since the first look.
            for stale in target.glob(f"{_OWN}*/"):  # A power cut stops the janitor too.
                shutil.rmtree(stale)
            yield draft
            names = [file.name for file in draft.iterdir()]
            remove_at_end([*(target / name for name in names), draft, lock])
            for name in names:
                (draft / name).replace(target / name)
            remove_at_end([draft, lock])
    finally:
        if not was_there:
            with suppress(OSError):
                target.rmdir()  # This fails unless the folder is empty.


def _refuse_if_used(target: Path) -> None:
    """The top folder of a newly formatted disk holds `lost+found`, and counts as empty."""
    if target.exists() and not (
        target.is_dir()
        and all(entry.name.startswith(_OWN) or entry.name == "lost+found" for entry in target.iterdir())
    ):
        raise UserError(f"{target} already exists. Name a new or empty folder.")


@contextmanager
def _holding(file: Path) -> Iterator[None]:
    lock = FileLock(file)
    try:
        held = lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another export to {file.parent} is under way. Name another folder.") from error
    with held:
        yield
