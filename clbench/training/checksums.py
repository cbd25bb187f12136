"""Checksums against damage and stray edits. They are no signature: whoever means to can compute new ones."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from xxhash import xxh3_128  # It keeps up with a fast disk, which SHA-256 does not.


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def check_files(folder: Path, names: Iterable[str], checksums: Mapping[str, str]) -> None:
    """Raises ValueError unless the files `names` in `folder` are just those that have `checksums`."""
    if mismatched := checksums.keys() ^ set(names):
        name = min(mismatched)
        raise ValueError(f"{name} is missing" if name in checksums else f"{name} does not belong to it")
    for name, checksum in checksums.items():
        if file_checksum(folder / name) != checksum:
            raise ValueError(f"{name} does not match its checksum")


def with_checksum(json_object: bytes) -> bytes:
    """The object with a first key, `checksum`, that covers all the bytes after it."""
    rest = json_object.removeprefix(b"{")
    return b'{"checksum":"%s",%s' % (xxh3_128(rest).hexdigest().encode(), rest)


def is_intact(json_object: bytes) -> bool:
    """Whether it is as `with_checksum` made it."""
    json_object = json_object.strip()
    return with_checksum(re.sub(rb'\A\{"checksum":"\w+",', b"{", json_object)) == json_object
