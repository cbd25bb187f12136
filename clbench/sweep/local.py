"""Runs jobs on this machine, a set number at a time."""

import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import submitit
from filelock import FileLock

from .job import POLL_SECONDS, Attempt, Job, thread_limit

_TEN_YEARS_IN_MINUTES = 10 * 365 * 24 * 60  # submitit would stop a job after two minutes.


def share_out(
    at_once: int | None, threads: int | None, cores: int, gpus: Sequence[str]
) -> list[dict[str, str]]:
    """The environment of each of the runs that go on at the same time."""
    count = at_once or len(gpus) or 1
    return [
        thread_limit(threads or max(1, cores // count))
        | {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)] if gpus else ""}
        for slot in range(count)
    ]


def run_locally(jobs: Sequence[Job], folder: Path, slots: Sequence[dict[str, str]]) -> Iterator[Attempt]:
    """Yields each attempt when it has ended."""
    executor = submitit.LocalExecutor(folder / "submitit")
    executor.update_parameters(timeout_min=_TEN_YEARS_IN_MINUTES)
    waiting = deque(Attempt(job, folder) for job in jobs)
    running: dict[int, tuple[Attempt, submitit.Job[Any]]] = {}
    # The system lets go of this lock however the sweep ends, SIGKILL included, and the jobs then stop.
    lifeline = folder / ".lock"
    with FileLock(lifeline):
        while waiting or running:
            for slot, environment in enumerate(slots):
                if slot in running and running[slot][1].done():
                    yield running.pop(slot)[0]
                if slot not in running and waiting:
                    attempt = waiting.popleft()
                    running[slot] = attempt, _submit(executor, attempt, environment, lifeline)
            time.sleep(POLL_SECONDS)


def _submit(executor: submitit.Executor, attempt: Attempt, *arguments: Any) -> submitit.Job[Any]:
    """The job inherits a blocked SIGINT, or Ctrl-C would print a traceback from each of its processes."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return executor.submit(attempt.carry_out, *arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
