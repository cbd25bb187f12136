"""A write that the system refuses, as a message.

Libraries written in Rust (safetensors, tokenizers) raise no OSError, so errors are recognised by their text.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clbench.config.errors import UserError, first_line

_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "No usable temporary directory")
MAKE_ROOM = "Make room, and give the same command again."


def full_disk(error: BaseException) -> str | None:
    """The system's message in `error`, if it says that a disk is full."""
    return next((words for words in _NO_ROOM if words in str(error)), None)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names `path` if the system refuses a write."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if words := full_disk(error):
            raise UserError(f"Cannot write {path}: {words}. {MAKE_ROOM}") from error
        if isinstance(error, OSError) or re.search(r"\(os error \d+\)", str(error)):
            reason = getattr(error, "strerror", None) or first_line(error)
            raise UserError(f"Cannot write {path}: {reason}.") from error
        raise


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    """For the writes outside `writing`, such as a library's temporary files or redirected output."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not (words := full_disk(error)):
            raise
        target = getattr(error, "filename", None) or "the output or a temporary file"
        raise UserError(f"Cannot write {target}: {words}. {MAKE_ROOM}") from error
