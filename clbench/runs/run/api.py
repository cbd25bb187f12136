"""`clbench.run`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clbench.config.errors import UserError
from clbench.config.request import CHECKPOINT_MINUTES, RunOptions, listed, make_request
from clbench.results.schema import Result

if TYPE_CHECKING:
    from clbench.strategy.base import Strategy


def run(
    strategy: "str | type[Strategy] | Sequence[str | type[Strategy]]" = (),
    stream: str | Path | Sequence[str | Path] = (),
    *,
    model: str | Path | None = None,
    preset: str | None = None,
    seed: int | None = None,
    tasks: str | Sequence[str] | None = None,
    probes: str | Sequence[str] = (),
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    out: str | Path = "runs",
    keep_checkpoint: bool | None = None,
    checkpoint_minutes: float = CHECKPOINT_MINUTES,
    continue_from: str | Path | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    log_to: str | Sequence[str] = (),
) -> Result:
    """Trains a strategy over a stream of tasks, as `clbench run` does, and returns the result.

    A run that was interrupted continues. One that has finished is returned as it is, unless `overwrite`.

    Args:
        strategy: A name, `a+b`, `file.py:Class`, a class, or a list of these to combine.
        stream: A built-in stream, a YAML file or a folder; or a list of these, to run one after another.
        model: A hub id or a folder. By default, the preset's.
        preset: `quick`, which is the default, or `paper`.
        seed: Changes initialisation, order and dropout, but never the rows. By default, 42.
        tasks: Picks and orders the stream's tasks.
        probes: lm-eval tasks to score before and after training.
        data_dir: Folders from which hub data sets and pinned files are read.
        settings: What `--set` would give, such as `{"lr": 1e-4, "ewc.strength": 100}`.
        out: Gets one folder for each run.
        keep_checkpoint: Keeps the trained weights, for an export or for `continue_from`. By default they
            are kept, except on a built-in stream.
        checkpoint_minutes: How often a long task is checkpointed.
        continue_from: A run with kept weights, to which the tasks of `stream` are added. Whatever is not
            given, the strategy included, is as in that run.
        overwrite: Trains again if this run has finished.
        quiet: Prints no progress.
        log_to: Sends the curves to `tensorboard`, `wandb` or `mlflow`.

    Raises:
        UserError: For anything that the caller can fix.
    """
    from clbench.data.early_check import check_local_files

    request = make_request(strategy, stream, model, tasks, probes, data_dir, settings)
    if continue_from is not None:
        from clbench.runs.run.inheriting import continuation

        request = continuation(request, continue_from)
    elif not (request.strategies and request.stream):
        raise UserError("Give --strategy and --stream, or --continue-from and --stream.")
    request = replace(
        request, preset=preset or request.preset, seed=request.seed if seed is None else int(seed)
    )
    check_local_files(request.stream, request.tasks, request.earlier_streams)
    from clbench.runs.run.runner import execute  # It imports torch, which takes seconds.

    trackers = [name.strip().lower() for name in listed(log_to)]
    options = RunOptions(Path(out), keep_checkpoint, checkpoint_minutes, overwrite, quiet, log_to=trackers)
    return execute(request, options)
