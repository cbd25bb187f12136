"""Work that one run leaves for the next, stored under a hash of everything that it depends on.

An entry that is missing, damaged or cannot be written only costs the time to do the work again.
"""

import gzip
import hashlib
import os
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from clbench.config.errors import UserError
from clbench.data.cache_upkeep import count_new_file, make_private_folder, mark_used, size_limit

CACHE_VARIABLE = "CLBENCH_CACHE_DIR"
_LIBRARIES = ("torch", "transformers", "tokenizers", "lm_eval")

T = TypeVar("T")


def recall(key: object, parse: Callable[[gzip.GzipFile], T]) -> T | None:
    if path := _path(key):
        with suppress(OSError, EOFError, ValueError, zlib.error, UserError), gzip.open(path) as file:
            mark_used(path)
            return parse(file)
    return None


def store(key: object, content: Iterable[bytes]) -> None:
    if (path := _path(key)) is None:
        return
    draft = path.with_name(f"{uuid.uuid4()}.draft")  # The runs of a sweep may write one entry at once.
    limit = size_limit()
    with suppress(OSError):
        make_private_folder(path.parent)
        try:
            draft.touch(0o600)
            with draft.open("wb") as raw, gzip.open(raw, "wb", compresslevel=1) as file:  # For its checksum.
                for part in content:
                    file.write(part)
                    if raw.tell() > limit:
                        return
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        count_new_file(path)


def cache_folder() -> Path | None:
    """None if the cache is turned off."""
    size_limit()  # A bad limit is refused at the first use of the cache, which comes before any training.
    folder = os.environ.get(CACHE_VARIABLE) or user_cache_path("clbench")
    return None if folder == "off" else Path(folder).expanduser()


def _path(key: object) -> Path | None:
    name, folder = hashlib.sha256(repr(key).encode()).hexdigest(), cache_folder()
    return folder and folder / _software() / name[:2] / name


@cache
def _software() -> str:
    """Any change to the harness or its libraries starts a new cache, so no entry needs a migration."""
    content = hashlib.sha256(repr([metadata.version(name) for name in _LIBRARIES]).encode())
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        content.update(file.read_bytes())
    return content.hexdigest()[:12]
