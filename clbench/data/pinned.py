"""Files that are named by address and hash, so that everyone gets the same bytes."""

import logging
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from clbench.data.cache import cache_folder
from clbench.protocol.errors import UserError, first_line


def pinned_file(url: str, sha256: str, data_dirs: Sequence[Path]) -> Path:
    """From `data_dirs` if any are given, and then never from the network. Otherwise it is fetched once."""
    import pooch  # Slow to import, and most streams do without it.

    relative = PurePosixPath(unquote(urlsplit(url).path).lstrip("/"))
    if data_dirs:
        path = next((folder / relative for folder in data_dirs if (folder / relative).is_file()), None)
        if path is None:
            raise UserError(f"{relative} is not in the data folder ({', '.join(map(str, data_dirs))}).")
        if (found := pooch.file_hash(str(path))) != sha256:
            raise UserError(
                f"{path} is not the file that the stream pins: its SHA-256 is {found}, not {sha256}."
            )
        return path
    pooch.get_logger().setLevel(logging.WARNING)
    folder = (cache_folder() or Path(_temporary_folder().name)) / "pinned" / sha256
    try:
        return Path(
            pooch.retrieve(url, f"sha256:{sha256}", relative.name, folder, progressbar=sys.stderr.isatty())
        )
    except ValueError as error:
        raise UserError(
            f"What {url} sent is not the file that the stream pins: its SHA-256 is not {sha256}. "
            "The download was broken off, or the file has changed. Nothing was kept."
        ) from error
    except OSError as error:  # The errors of `requests` are among these.
        raise UserError(
            f"Cannot fetch {url}: {first_line(error).rstrip('.')}. "
            f"Try again, or give --data-dir DIR with a copy at DIR/{relative}."
        ) from error


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """For when the cache is off. It lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="clbench-pinned-")
