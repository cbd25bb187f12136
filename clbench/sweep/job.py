"""One run of a sweep: where its result will be, and the work that submitit carries to a process or a node.

Outcomes travel back as JSON and text. Nothing here asks submitit for a job's result, which it would unpickle.
"""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import UserError
from ..results.schema import Result
from ..results.store import RESULT_FILE, claimed, load_result
from .grid import Run

POLL_SECONDS = 0.2
_EXITED, _SIGNALLED = "Exit status", "Stopped by a signal:"


@dataclass(frozen=True)
class Job:
    run: Run
    home: Path
    """What the run's paths are relative to."""
    name: str
    """The same only for runs that must give the same numbers."""
    folders: list[Path]
    """The run's folder, or with `precision=auto` one for each precision that it may get."""
    strategy: str
    variant: str
    """The same for runs that differ in no setting."""
    model: str
    tasks: list[str]
    train_tokens: int
    scored_tokens: int

    def flags(self) -> list[str]:
        return [*self.run.flags(), f"--out={self.folders[0].parent}"]

    def result(self) -> Result | None:
        for folder in self.folders:
            if (folder / RESULT_FILE).exists():
                result = load_result(folder)
                if len(self.folders) == 1 or _auto_would_agree(result):
                    return result
        return None

    def under_way(self) -> bool:
        try:
            for folder in filter(Path.exists, self.folders):
                with claimed(folder):
                    pass
        except UserError as error:
            return isinstance(error.__cause__, Timeout)
        return False


@dataclass(frozen=True)
class Attempt:
    """A job as one invocation of a sweep launched it."""

    job: Job
    folder: Path
    """The invocation's own folder."""

    @property
    def log(self) -> Path:
        return self.folder / f"{self.job.name}.log"

    @property
    def _printed(self) -> Path:
        return self.folder / f"{self.job.name}.json"

    def result(self) -> Result | None:
        """A run whose files changed after planning has another folder, but still printed its result."""
        with suppress(UserError):
            return self.job.result() or load_result(self._printed)
        return None

    def failure(self) -> str:
        if not self.log.exists():
            return "It was cancelled, or failed before it could start."
        *_, said, ending = ["", "", *self.log.read_text("utf-8", "replace").strip().splitlines()]
        if ending.startswith(_EXITED):
            return said.removeprefix("Error: ")
        return ending if ending.startswith(_SIGNALLED) else "It was killed, cancelled or out of time."

    def carry_out(self, environment: Mapping[str, str], lifeline: Path | None = None) -> None:
        """Runs the command, or waits for whoever is running it. Stops once nobody holds `lifeline`."""
        _wait_while(self.job.under_way, lifeline)
        while not self.job.result():
            self._command(environment, lifeline)
            if not self.job.under_way():
                return
            _wait_while(self.job.under_way, lifeline)  # Another process got to the run's folder first.

    def _command(self, environment: Mapping[str, str], lifeline: Path | None) -> None:
        flags = self.job.flags()
        with self.log.open("a", encoding="utf-8", buffering=1) as log, self._printed.open("wb") as printed:
            print(f"cd {shlex.quote(str(self.job.home))} && clbench run {shlex.join(flags)}", file=log)
            process = subprocess.Popen(
                # -P keeps files in the working directory from passing for libraries.
                [sys.executable, "-P", "-m", "clbench", "run", *flags, "--json"],
                cwd=self.job.home,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=log,
            )
            try:
                _wait_while(lambda: process.poll() is None, lifeline)
            finally:
                process.kill()  # Safe at any moment: checkpoints are written atomically.
                status = process.wait()
            ending = f"{_SIGNALLED} {signal.strsignal(-status)}" if status < 0 else f"{_EXITED} {status}"
            print(f"{ending}.", file=log)
        if status or self.job.result():
            self._printed.unlink()


def thread_limit(threads: int | None) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)) if threads else {}


def _auto_would_agree(result: Result) -> bool:
    on_cpu = (result.hardware["device"], result.settings["precision"]) == ("cpu", "fp32")
    return on_cpu or "precision" not in result.overrides


def _wait_while(condition: Callable[[], bool], lifeline: Path | None) -> None:
    while condition():
        if lifeline and not _is_held(lifeline):
            sys.exit("The sweep has ended.")
        time.sleep(POLL_SECONDS)


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True
