"""A list that lives in a temporary file, so that a corpus need not fit in memory."""

import json
import tempfile
import weakref
from array import array
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from clbench.config.errors import UserError

_IN_MEMORY_BYTES = 2**20  # Small spools need no file, so many tasks do not run out of file descriptors.


class Spool:
    """JSON values, written once and then read by position. Costs 8 bytes of memory for each."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        try:
            for value in values:
                self._offsets.append(self._offsets[-1] + self._file.write(compact_json(value)))
            self._file.flush()  # So that a full disk shows here.
        except OSError as error:
            with suppress(OSError):  # Closing tries the write again.
                self._file.close()
            raise UserError(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR."
            ) from error

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        start, end = self._offsets[index], self._offsets[index + 1]
        self._file.seek(start)
        return json.loads(self._file.read(end - start))


def compact_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
