"""Checks every run of a sweep, and finds those that have finished."""

import json
import os
from collections.abc import Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from clbench.config.errors import UserError
from clbench.config.identity import folder_name, folder_prefix
from clbench.config.request import Request, split_names
from clbench.data.hub import DATA_DIR_VARIABLE
from clbench.data.streams import find_stream
from clbench.results.store import RESULT_FILE, load_result
from clbench.runs.plan.configuration import find_parts
from clbench.runs.plan.planner import Plan, make_plan
from clbench.runs.plan.provenance import describe
from clbench.runs.sweep.grid import expand, label
from clbench.runs.sweep.spec import Sweep


@dataclass(frozen=True)
class Job:
    """A run whose request has been checked."""

    run: Request
    name: str
    """The same only for runs that must give the same numbers."""
    finished: Path | None
    """Its result, if it had one when it was planned."""
    strategy: str
    variant: str
    """The same for runs that differ in no setting."""
    model: str
    tasks: list[str]
    train_tokens: int
    scored_tokens: int


def plan_jobs(sweep: Sweep, home: Path, out: Path, only: Sequence[str] = ()) -> list[Job]:
    """A job for each distinct run, of the strategies `only` if given. Paths are relative to `home`."""
    _make_data_variable_absolute()
    part_names = cache(lambda strategy: [part.name for part in find_parts(split_names(strategy))])
    shared: dict[str, Any] = {}
    jobs: dict[str, Job] = {}
    with chdir(home):
        runs = _of_strategies(expand(sweep, part_names), only)
        for stream in dict.fromkeys(run.stream for run in runs):
            find_stream(stream, [])  # A misspelt name is reported before any data is read.
        for run in runs:
            try:
                job = _job(run, make_plan(run, shared=shared), out)
            except UserError as error:
                raise UserError(f"{label(run)}: {error}{_hint(run, error)}") from error
            jobs.setdefault(job.name, job)
    return list(jobs.values())


def local_hardware() -> tuple[int, list[str]]:
    """The threads that one run alone would take, and the GPUs as CUDA_VISIBLE_DEVICES names them."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return torch.get_num_threads(), visible.split(",")[:count] if visible else list(map(str, range(count)))


def _job(run: Request, plan: Plan, out: Path) -> Job:
    settings, pretrained = plan.kind.settings, plan.kind.pretrained
    described = describe(plan, settings.precision)
    candidate = next(out.glob(f"{folder_prefix(described)}-*/{RESULT_FILE}"), None)
    return Job(
        run=run,
        name=folder_name(described, pretrained.name + pretrained.weightless_fingerprint),
        finished=candidate and _finished(plan, out, _model_fingerprint(plan, candidate)),
        strategy=plan.strategy_name,
        variant=json.dumps([described["strategy_settings"], described["settings"]], sort_keys=True),
        model=pretrained.name,
        tasks=described["tasks"],
        train_tokens=settings.epochs * sum(size.train_tokens for size in plan.data.sizes.values()),
        scored_tokens=sum(size.eval_tokens for size in plan.data.sizes.values()),
    )


def _model_fingerprint(plan: Plan, earlier_result: Path) -> str:
    """A revision on the hub never changes, so the hash of its weights can be taken from an earlier run."""
    pretrained = plan.kind.pretrained
    with suppress(UserError):
        earlier = load_result(earlier_result).model if pretrained.revision else None
        if earlier and (earlier.name, earlier.revision) == (pretrained.name, pretrained.revision):
            return earlier.fingerprint
    return pretrained.fingerprint()


def _finished(plan: Plan, out: Path, model_fingerprint: str) -> Path | None:
    """What `precision=auto` means is known only on the machine that a run gets, so both are looked for."""
    asked = plan.kind.settings.precision
    for precision in ["bf16", "fp32"] if asked == "auto" else [asked]:
        file = out / folder_name(describe(plan, precision), model_fingerprint) / RESULT_FILE
        if file.exists():
            result = load_result(file)
            auto_agrees = (result.hardware["device"], precision) == ("cpu", "fp32")
            if asked != "auto" or auto_agrees or "precision" not in result.overrides:
                return file
    return None


def _of_strategies(runs: list[Request], only: Sequence[str]) -> list[Request]:
    known = {run.strategy for run in runs}
    for name in only:
        if name not in known:
            raise UserError(f"The sweep has no strategy '{name}'. It has: {', '.join(sorted(known))}.")
    return [run for run in runs if not only or run.strategy in only]


def _make_data_variable_absolute() -> None:
    """Its folders are relative to the working directory, but runs start in the sweep file's folder."""
    if names := os.environ.get(DATA_DIR_VARIABLE):
        folders = (Path(name).expanduser().absolute() for name in names.split(os.pathsep) if name)
        os.environ[DATA_DIR_VARIABLE] = os.pathsep.join(map(str, folders))


def _hint(run: Request, error: UserError) -> str:
    listed = any("," in value and repr(value) in str(error) for value in run.settings.values())
    return " To try several values, repeat --set, or write [a, b] in a sweep file." if listed else ""
