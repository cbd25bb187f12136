"""A small process that removes what an export has written, however the export ends.

A process that is killed cannot clean up after itself, but the system does close its pipes. So this file runs
as a script, reads paths from a pipe until it closes, and then removes them. It imports no library.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def janitor() -> Iterator[Callable[[Sequence[Path]], None]]:
    """Gives a function that names the paths to remove at the end. Each call replaces the one before."""
    # In a session of its own, it survives a signal that is sent to the export's whole process group.
    command = [sys.executable, "-I", "-S", __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as process:

        def remove_at_end(paths: Sequence[Path]) -> None:
            assert process.stdin is not None
            process.stdin.write(json.dumps([str(path.absolute()) for path in paths]).encode() + b"\n")

        yield remove_at_end


def _clean_up() -> None:
    lines = sys.stdin.readlines()
    for path in map(Path, json.loads(lines[-1]) if lines else []):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()


if __name__ == "__main__":
    _clean_up()
