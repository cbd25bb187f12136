"""Compressed files, which are read as the file that they hold."""

import io
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from clbench.config.errors import UserError

CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
ALWAYS_UNPACKED_BYTES = 64 * 2**20
MAX_RATIO = 100
"""Text packs to a third or a tenth. A small file that unpacks without end would hang the run."""
ALWAYS_UNPACKED_LINES = 10**6
"""Beyond this many, a file may have one line for each of its bytes. Short lines are slow to read."""


def unpacked_name(path: Path) -> Path:
    """`law.jsonl` for `law.jsonl.gz`."""
    return path.with_suffix("") if path.suffix.lower() in CODECS else path


def format_of(path: Path) -> str:
    return unpacked_name(path).suffix.lower()


def open_bytes(path: Path) -> BinaryIO:
    return io.BufferedReader(_Unpacking(path)) if path.suffix.lower() in CODECS else path.open("rb")


def check_unpacked_size(path: Path, size: int) -> None:
    if size > ALWAYS_UNPACKED_BYTES and size > MAX_RATIO * path.stat().st_size:
        raise UserError(
            f"{path} unpacks to over {MAX_RATIO} times its size, the limit for a compressed file. "
            "If that is intended, save it uncompressed."
        )


class _Unpacking(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._stream = pa.input_stream(path, compression=CODECS[path.suffix.lower()])
        self._size = self._lines = 0
        self._most_lines = max(ALWAYS_UNPACKED_LINES, path.stat().st_size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(memoryview(buffer)[: 2**20])
        self._size += count
        check_unpacked_size(self._path, self._size)
        piece = bytes(memoryview(buffer)[:count])
        self._lines += max(piece.count(b"\n"), piece.count(b"\r"))
        if self._lines > self._most_lines:
            raise UserError(
                f"{self._path} unpacks to over {self._most_lines:,} lines, the limit for a compressed file "
                "of its size. If that is intended, save it uncompressed."
            )
        return count
