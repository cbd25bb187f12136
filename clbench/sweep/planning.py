"""Checks every run and foresees its folder. Only this part of a sweep knows the harness, or imports torch."""

import gc
import json
import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ..configuration import Configuration, Request, find_parts
from ..data.hub import DATA_DIR_VARIABLE
from ..data.streams import find_stream
from ..errors import UserError
from ..kinds import KINDS
from ..plan import Plan, make_plan
from ..provenance import describe, identity
from ..results.store import folder_name
from ..strategy.registry import split_names
from .grid import Run, expand
from .job import Job
from .spec import Sweep

_SHAPE_THE_DATA = ("train_size", "eval_size", "eval_split", "max_length", "probe_size")


def plan_jobs(sweep: Sweep, home: Path, out: Path, only: Sequence[str] = ()) -> list[Job]:
    """A job for each distinct run, of the strategies `only` if given. Paths are relative to `home`."""
    _anchor_data_variable()
    planner = _Planner(home, out)
    jobs: dict[str, Job] = {}
    with chdir(home):
        runs = _of_strategies(expand(sweep, planner.part_names), only)
        for stream in dict.fromkeys(run.stream for run in runs):
            find_stream(stream, [])  # Before any model is loaded.
        for run in runs:
            try:
                job = planner.job(run)
            except UserError as error:
                raise UserError(f"{run}: {error}{_hint(run, error)}") from error
            jobs.setdefault(job.name, job)
    return list(jobs.values())


def local_hardware() -> tuple[int, list[str]]:
    """The threads that one run alone would take, and the GPUs as CUDA_VISIBLE_DEVICES names them."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return torch.get_num_threads(), visible.split(",")[:count] if visible else list(map(str, range(count)))


@dataclass(frozen=True)
class _Loaded:
    """What is kept of a model and its data, for the other runs that use them."""

    plan: Plan
    described: dict[str, Any]


class _Planner:
    def __init__(self, home: Path, out: Path) -> None:
        self._home, self._out = home, out
        self._found = cache(lambda strategy: find_parts(split_names(strategy)))
        self._loaded: dict[str, list[_Loaded]] = {}

    def part_names(self, strategy: str) -> list[str]:
        return [part.name for part in self._found(strategy)]

    def job(self, run: Run) -> Job:
        found = self._found(run.strategy)
        configuration = Configuration(_request(run), found, find_stream(run.stream, []), [])
        strategy = configuration.strategy
        loaded, settings = self._load(run, configuration)
        plan = replace(loaded.plan, request=_request(run), found=found, strategy=strategy)
        own = {name: part.settings.model_dump(mode="json") for name, part in strategy.by_name.items()}
        described: dict[str, Any] = loaded.described | {
            "strategy": plan.strategy_name,
            "seed": run.seed,
            "strategy_settings": own,
        }

        def folder(precision: str) -> Path:
            run_id = identity(plan, described | {"settings": settings | {"precision": precision}})
            return self._out / folder_name(described["stream"], plan.strategy_name, run.seed, run_id)

        # What `auto` means is known only on the machine that the run gets.
        precisions = ["bf16", "fp32"] if settings["precision"] == "auto" else [settings["precision"]]
        trained = [described["data"][task].train_tokens for task in described["tasks"]]
        return Job(
            run=run,
            home=self._home,
            name=folder(settings["precision"]).name,
            folders=list(map(folder, precisions)),
            strategy=plan.strategy_name,
            variant=json.dumps([own, settings], sort_keys=True),
            model=plan.model.name,
            tasks=described["tasks"],
            train_tokens=settings["epochs"] * sum(trained),
            scored_tokens=sum(size.eval_tokens for size in described["data"].values()),
        )

    def _load(self, run: Run, configuration: Configuration) -> tuple[_Loaded, dict[str, Any]]:
        """The run's model and data, loaded only if no earlier run had the same, and its shared settings."""
        alike = self._loaded.setdefault(
            repr((run.stream, run.tasks, run.model, run.preset, run.data_dirs, run.probes)), []
        )
        for loaded in alike:
            settings = configuration.resolve(KINDS[loaded.described["kind"]]).settings.model_dump(mode="json")
            if all(settings[key] == loaded.described["settings"][key] for key in _SHAPE_THE_DATA):
                return loaded, settings
        plan = make_plan(_request(run))
        described = describe(plan, torch.device("cpu"), plan.kind.settings.precision)
        plan = replace(plan, kind=None)  # type: ignore[arg-type]
        gc.collect()  # The kind held the model, in cycles of references.
        alike.append(_Loaded(plan, described))
        return alike[-1], described["settings"]


def _request(run: Run) -> Request:
    return Request(
        strategies=split_names(run.strategy),
        stream=run.stream,
        model=run.model,
        preset=run.preset,
        seed=run.seed,
        tasks=run.tasks or None,
        data_dirs=run.data_dirs,
        settings=run.settings,
        probes=run.probes,
    )


def _of_strategies(runs: list[Run], only: Sequence[str]) -> list[Run]:
    known = {run.strategy for run in runs}
    for name in only:
        if name not in known:
            raise UserError(f"The sweep has no strategy '{name}'. It has: {', '.join(sorted(known))}.")
    return [run for run in runs if not only or run.strategy in only]


def _anchor_data_variable() -> None:
    """Its folders are relative to where the user stands, and runs start beside the sweep file."""
    if names := os.environ.get(DATA_DIR_VARIABLE):
        folders = (Path(name).expanduser().absolute() for name in names.split(os.pathsep) if name)
        os.environ[DATA_DIR_VARIABLE] = os.pathsep.join(map(str, folders))


def _hint(run: Run, error: UserError) -> str:
    listed = any("," in value and repr(value) in str(error) for value in run.settings.values())
    return " To try several values, repeat --set, or write [a, b] in a sweep file." if listed else ""
