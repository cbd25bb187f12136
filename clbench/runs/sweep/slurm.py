"""Runs jobs as a Slurm job array, which outlives the sweep. A later sweep waits for the same array.

An array is named after its invocation's folder, and that folder lists its runs before it is submitted.
So the queue itself says which runs are waiting or running, at whatever point the sweep was killed.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from io import StringIO
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from clbench.config.errors import UserError
from clbench.reporting.progress import Reporter
from clbench.runs.run.many import Attempt, Slot, run_many

_PREFIX = "clbench-"
_LIST_OF_RUNS = "array.txt"
_OUR_OPTIONS = ("array", "chdir", "error", "job-name", "output", "wrap")
_LONGEST_PAUSE_SECONDS = 30


def check_slurm(options: Mapping[str, str]) -> None:
    if sys.platform == "win32":
        raise UserError("--slurm does not work on Windows. Give the command on the cluster's login node.")
    for key, value in options.items():
        if not re.fullmatch(r"[a-z][a-z-]+", key) or not value.isprintable():
            raise UserError(f"--sbatch takes a long option on one line, such as time=2:00:00, not '{key}'.")
        if key in _OUR_OPTIONS:
            raise UserError(f"The sweep sets sbatch's --{key} itself.")
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise UserError(f"--slurm needs Slurm's commands, but {program} is not on the PATH.")


def run_on_slurm(
    attempts: Sequence[Attempt], at_once: int | None, threads: int | None, options: Mapping[str, str]
) -> Iterator[Attempt]:
    """Yields each attempt when it has left the queue."""
    folder, reporter = attempts[0].log.parent, Reporter()
    queued = {log.name: log for log in _queue(folder.parent)}
    new = [attempt for attempt in attempts if attempt.log.name not in queued]
    attempts = [replace(attempt, log=queued.get(attempt.log.name, attempt.log)) for attempt in attempts]
    if len(new) < len(attempts):
        reporter.say(f"Already in Slurm's queue: {len(attempts) - len(new)}.")
    if new:
        reporter.say(f"Submitted as Slurm job {_submit(new, at_once, threads, options)}: {len(new)}.")
    pause = 0.5
    while attempts:
        time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE_SECONDS))
        try:
            queue = _queue(folder.parent)
        except UserError as error:  # A busy controller times out now and then.
            reporter.say(f"{error} Trying again.")
            continue
        yield from (attempt for attempt in attempts if attempt.log not in queue)
        attempts = [attempt for attempt in attempts if attempt.log in queue]


def _submit(runs: list[Attempt], at_once: int | None, threads: int | None, options: Mapping[str, str]) -> str:
    folder = runs[0].log.parent
    (folder / _LIST_OF_RUNS).write_text("\n".join(run.log.stem for run in runs), "utf-8")
    os.environ.pop("SBATCH_JOB_NAME", None)  # It would override the name in the script.
    executor = submitit.SlurmExecutor(folder / "submitit")
    executor.update_parameters(
        job_name=_PREFIX + folder.name,
        array_parallelism=at_once or len(runs),
        cpus_per_task=threads,
        time=None,  # The partition's limit, in place of submitit's five minutes.
        wckey=None,
        use_srun=False,  # It would bring submitit's warning signal, which ends a run early.
        stderr_to_stdout=True,
        additional_parameters={key.replace("-", "_"): value or True for key, value in options.items()},
    )
    try:
        with redirect_stderr(StringIO()):  # submitit prints sbatch's complaint as well as raising it.
            submitted = executor.map_array(_run_on_node, runs, [Slot(threads)] * len(runs))
    except (FailedJobError, FailedSubmissionError) as error:
        raise UserError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    return submitted[0].job_id.partition("_")[0]


def _run_on_node(attempt: Attempt, slot: Slot) -> None:
    """submitit's own record of the outcome is a pickle, so it is never read."""
    list(run_many([attempt], [slot]))


def _queue(sweeps: Path) -> set[Path]:
    """The logs of the runs that wait or run, each in the folder of the invocation that submitted it."""
    answer = subprocess.run(
        ["squeue", "--noheader", "--all", "--array", f"--user={os.getuid()}", "--format=%K %j"],
        env={key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if answer.returncode:
        raise UserError(f"squeue failed: {answer.stderr.strip().rstrip('.')}.")
    positions: dict[Path, list[int]] = {}
    for index, name in re.findall(rf"^(\S+) {_PREFIX}([\w-]+)$", answer.stdout, re.MULTILINE):
        # submitit sends a lone job as it is, and Slurm gives that no index.
        positions.setdefault(sweeps / name, []).append(int(index) if index.isdigit() else 0)
    queue = set()
    for folder, indices in positions.items():
        with suppress(FileNotFoundError):  # That sweep has another --out.
            names = (folder / _LIST_OF_RUNS).read_text("utf-8", "replace").splitlines()
            queue |= {folder / f"{names[index]}.log" for index in indices if index < len(names)}
    return queue
