"""Runs many requests, each in a process of its own, so that a crash or a leak costs one run only.

Outcomes travel back as JSON files, which also reach a sweep from another node.
"""

import errno
import json
import multiprocessing
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from pathlib import Path
from threading import Thread
from typing import Any

from clbench.config.allocator import reuse_freed_memory
from clbench.config.disk import MAKE_ROOM, full_disk
from clbench.config.errors import UserError, first_line
from clbench.config.request import Request, RunOptions
from clbench.results.schema import Result
from clbench.results.store import load_result

_DISK_FULL = errno.ENOSPC  # An exit status, because a full disk has no room for an error file.


@dataclass(frozen=True)
class Slot:
    """What one of the runs that go on at the same time may use. None leaves it as it is."""

    threads: int | None = None
    gpu: str | None = None
    """As CUDA_VISIBLE_DEVICES names it; empty for no GPU."""


@dataclass(frozen=True)
class Attempt:
    """One try at a request."""

    request: Request
    out: Path
    home: Path
    """What the request's paths are relative to."""
    log: Path

    def result(self) -> Result | None:
        with suppress(KeyError, UserError):
            return load_result(self._outcome()["result"])
        return None

    def failure(self) -> str:
        if not self.log.exists():
            return "It was cancelled, or failed before it could start."
        return self.error() or "It was killed, cancelled or out of time."

    def error(self) -> str | None:
        return self._outcome().get("error")

    def record(self, **outcome: str) -> None:
        self.log.with_suffix(".json").write_text(json.dumps(outcome), "utf-8")

    def _outcome(self) -> dict[str, str]:
        with suppress(OSError, ValueError):
            return json.loads(self.log.with_suffix(".json").read_bytes())
        return {}


def share_out(at_once: int | None, threads: int | None, cores: int, gpus: Sequence[str]) -> list[Slot]:
    count = at_once or len(gpus) or 1
    return [
        Slot(threads or max(1, cores // count), gpus[n % len(gpus)] if gpus else "") for n in range(count)
    ]


def run_many(attempts: Sequence[Attempt], slots: Sequence[Slot]) -> Iterator[Attempt]:
    """Yields each attempt when it has ended. Its processes end with the caller's, however that ends.

    A full disk ends them all, since each further run would train only to fail.
    """
    can_fork = sys.platform == "linux" and all(slot.gpu == "" for slot in slots)  # CUDA does not allow it.
    waiting, free = deque(attempts), deque(slots)
    running: dict[Any, tuple[Any, Attempt, Slot]] = {}
    try:
        while waiting or running:
            while waiting and free:
                attempt, slot = waiting.popleft(), free.popleft()
                process = _start(attempt, slot, can_fork)
                running[process.sentinel] = process, attempt, slot
            for sentinel in wait(running):
                process, attempt, slot = running.pop(sentinel)
                process.join()
                if process.exitcode == _DISK_FULL:
                    raise UserError(attempt.error() or f"The disk of {attempt.out} is full. {MAKE_ROOM}")
                if process.exitcode < 0:
                    attempt.record(error=f"Stopped by a signal: {signal.strsignal(-process.exitcode)}.")
                free.append(slot)
                yield attempt
    finally:
        for process, _, _ in running.values():
            process.kill()  # Safe at any moment: checkpoints are written atomically.


def warm_up() -> None:
    """Starts the server that runs are forked from, which then imports their libraries in the background.

    It ends with the caller. If the runs turn out to need GPUs, it is left unused.
    """
    if sys.platform == "linux":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload([f"{__package__}.preloaded"])
        with _safe_path(), _sigint_blocked():
            forkserver.ensure_running()


def _start(attempt: Attempt, slot: Slot, can_fork: bool) -> Any:
    context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    process = context.Process(target=_work, args=(attempt, slot, dict(os.environ)))
    if can_fork:
        warm_up()
        process.start()  # It waits for the server's imports, so Ctrl-C must get through here.
    else:
        with _safe_path(), _sigint_blocked():
            process.start()
    return process


@contextmanager
def _safe_path() -> Iterator[None]:
    """In a Python started meanwhile, files in the working directory cannot pass for libraries."""
    before = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ["PYTHONSAFEPATH"]
        else:
            os.environ["PYTHONSAFEPATH"] = before


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """A process started meanwhile inherits the mask, so Ctrl-C cannot break its imports off."""
    if sys.platform == "win32":  # It has no signal masks.
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _work(attempt: Attempt, slot: Slot, environment: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to answer.
    Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    if slot.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = slot.gpu
    if slot.threads:
        os.environ.update(OMP_NUM_THREADS=str(slot.threads), MKL_NUM_THREADS=str(slot.threads))
    os.chdir(attempt.home)
    reuse_freed_memory()
    try:
        _print_to(attempt.log)
        _carry_out(attempt, slot)
    except Exception as error:
        if not full_disk(error):
            raise
        os._exit(_DISK_FULL)  # An ordinary exit would try to write the log again.


def _print_to(path: Path) -> None:
    log = path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
    for descriptor in (1, 2):
        os.dup2(log.fileno(), descriptor)
    sys.stdout = sys.stderr = log  # On Windows, Python's own streams would go on addressing the console.


def _carry_out(attempt: Attempt, slot: Slot) -> None:
    try:
        import torch

        from clbench.runs.run.runner import execute

        torch.set_num_threads(slot.threads or torch.get_num_threads())
        attempt.record(result=str(execute(attempt.request, RunOptions(attempt.out, wait=True)).path))
    except Exception as error:
        if isinstance(error, UserError):
            attempt.record(error=str(error))
            print(f"Error: {error}")
        else:
            attempt.record(error=f"{type(error).__name__}: {first_line(error)}")
            traceback.print_exc()
        if full_disk(error):
            raise


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
