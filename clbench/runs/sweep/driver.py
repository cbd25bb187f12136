"""Runs a sweep's unfinished jobs, and prints the report."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path

from clbench.config.errors import UserError
from clbench.reporting.progress import Reporter
from clbench.reporting.terminal import show
from clbench.results.store import load_result
from clbench.runs.run.many import Attempt
from clbench.runs.sweep.grid import label
from clbench.runs.sweep.planning import Job
from clbench.runs.sweep.report import figures, summary

Launcher = Callable[[Sequence[Attempt]], Iterable[Attempt]]


def finish(jobs: Sequence[Job], home: Path, out: Path, launch: Launcher, tune: bool) -> bool:
    """Launches the jobs that have no result, prints the tables, and says whether all now have one."""
    reporter = Reporter()
    finished = {job.name: figures(load_result(job.finished)) for job in jobs if job.finished}
    pending = {job.name: job for job in jobs if not job.finished}
    reporter.say(f"Runs: {len(jobs)}. Finished before: {len(finished)}. To do: {len(pending)}.")
    failures = []
    if pending:
        folder = _private_folder(out)
        reporter.say(f"Logs: {folder}")
        attempts = [Attempt(job.run, out, home, folder / f"{name}.log") for name, job in pending.items()]
        for done, attempt in enumerate(launch(attempts), 1):
            job = pending[attempt.log.stem]
            if result := attempt.result():
                finished[job.name] = figures(result)
            else:
                log = attempt.log if attempt.log.exists() else attempt.log.parent
                failures.append(f"{label(job.run)}\n  {attempt.failure()}\n  Log: {log}")
            reporter.say(f"[{done}/{len(pending)}] {'Finished' if result else 'FAILED'}: {label(job.run)}")
    tables, verdicts = summary(jobs, finished, tune)
    heading = f"{len(failures)} of {len(jobs)} runs failed. The same command tries them again."
    show(tables, [*verdicts, f"Results: {out}", *([heading, *failures] if failures else [])])
    return not failures


def _private_folder(out: Path) -> Path:
    """A new folder that other users cannot open, so that a job unpickles only what this sweep wrote."""
    if not str(out).isprintable() or {"%", "\\"} & set(out.as_posix()):  # submitit and Slurm expand these.
        raise UserError(f"A sweep cannot write to {out}: choose an --out without %, \\ or a line break.")
    try:
        (out / "sweeps").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-", dir=out / "sweeps"))
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from error
