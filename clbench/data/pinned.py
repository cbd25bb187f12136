"""Files that are named by address and hash, so that everyone gets the same bytes."""

import hashlib
import tempfile
import uuid
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from clbench.config.disk import writing
from clbench.config.errors import UserError
from clbench.data.cache import cache_folder
from clbench.data.cache_upkeep import PINNED, count_new_file, make_private_folder, mark_used


def pinned_file(url: str, sha256: str, data_dirs: Sequence[Path]) -> Path:
    """From `data_dirs` if any are given, and then never from the network. Otherwise it is fetched once."""
    relative = PurePosixPath(unquote(urlsplit(url).path).lstrip("/"))
    if data_dirs:
        path = next((folder / relative for folder in data_dirs if (folder / relative).is_file()), None)
        if path is None:
            raise UserError(f"{relative} is not in the data folder ({', '.join(map(str, data_dirs))}).")
        if (found := _hash(path)) != sha256:
            raise UserError(
                f"{path} is not the file that the stream pins: its SHA-256 is {found}, not {sha256}."
            )
        return path
    path = (cache_folder() or Path(_temporary_folder().name)).absolute() / PINNED / sha256 / relative.name
    with writing(path):
        if path.is_file() and _hash(path) == sha256:
            mark_used(path)
        else:
            _fetch(url, sha256, path, relative)
            count_new_file(path)
    return path


def _fetch(url: str, sha256: str, path: Path, relative: PurePosixPath) -> None:
    from clbench.data.download import DownloadFailed, download  # Slow to import, and seldom needed.

    make_private_folder(path.parent)
    draft = path.with_name(f"{uuid.uuid4()}.draft")  # The runs of a sweep may fetch one file at once.
    try:
        draft.touch(0o600)
        download(url, draft)
        if _hash(draft) != sha256:
            if _is_web_page(draft) and path.suffix.lower() not in (".html", ".htm"):
                raise DownloadFailed("a web page came in its place, as from a proxy or a login form")
            raise UserError(
                f"What {url} sent is not the file that the stream pins: its SHA-256 is not {sha256}. "
                "The download was broken off, or the file has changed. Nothing was kept."
            )
        draft.replace(path)
    except DownloadFailed as error:
        raise UserError(
            f"Cannot fetch {url}: {error}. Try again, or give --data-dir DIR with a copy at DIR/{relative}."
        ) from error
    finally:
        draft.unlink(missing_ok=True)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1000).lstrip().lower().startswith((b"<!doctype html", b"<html"))


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """For when the cache is off. It lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="clbench-pinned-")
