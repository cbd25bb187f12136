"""`clbench.run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clbench.config.request import CHECKPOINT_MINUTES, RunOptions, listed, make_request
from clbench.results.schema import Result

if TYPE_CHECKING:
    from clbench.strategy.base import Strategy


def run(
    strategy: "str | type[Strategy] | Sequence[str | type[Strategy]]",
    stream: str | Path,
    *,
    model: str | Path | None = None,
    preset: str = "quick",
    seed: int = 42,
    tasks: str | Sequence[str] | None = None,
    probes: str | Sequence[str] = (),
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    out: str | Path = "runs",
    keep_checkpoint: bool = False,
    checkpoint_minutes: float = CHECKPOINT_MINUTES,
    continue_from: str | Path | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    log_to: str | Sequence[str] = (),
) -> Result:
    """Does what `clbench run` does, and returns the result. `settings` holds what `--set` would.

    A run that was interrupted continues. One that has finished is returned as it is, unless `overwrite`.
    Raises `UserError` for anything that the caller can fix.
    """
    request = make_request(strategy, stream, model, tasks, probes, data_dir, settings, preset, seed)
    from clbench.data.early_check import check_local_files

    check_local_files(request.stream, request.tasks)
    from clbench.runs.run.runner import execute  # It imports torch, which takes seconds.

    trackers = [name.strip().lower() for name in listed(log_to)]
    options = RunOptions(
        Path(out), keep_checkpoint, checkpoint_minutes, continue_from, overwrite, quiet, log_to=trackers
    )
    return execute(request, options)
