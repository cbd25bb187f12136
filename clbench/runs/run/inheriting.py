"""Completes a request from the run that it continues, so that only the new data has to be named."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clbench.config.errors import UserError
from clbench.config.request import Request
from clbench.data.streams import find_streams
from clbench.results.schema import Result
from clbench.results.store import load_result, only_run, stored_request, stored_settings
from clbench.runs.plan.registry import available


def continuation(request: Request, path: str | Path) -> Request:
    """`request`, with the earlier run's tasks before its own and that run's values for all that it lacks."""
    earlier = only_run(load_result(Path(path).expanduser()))
    try:
        stored = stored_request(earlier)
    except ValueError as error:
        raise UserError(f"Cannot continue {path}: its command cannot be read ({error}).") from error
    if not (request.strategies or set(stored.strategies) <= set(available())):
        raise UserError(
            f"The strategy '{earlier.strategy}' is not installed, and clbench runs no code that a result "
            "names. If you trust its file, give it as --strategy file.py:Class."
        )
    streams, tasks = _streams_and_tasks(request, stored, earlier)
    return replace(
        request,
        strategies=request.strategies or stored.strategies,
        stream=streams[-1],
        earlier_streams=streams[:-1],
        tasks=tasks,
        model=request.model or stored.model,
        preset=earlier.preset,
        seed=earlier.seed,
        probes=request.probes or stored.probes,
        data_dirs=request.data_dirs or stored.data_dirs,
        inherited=_settings(earlier),
        inherited_general=earlier.general,
        continue_from=path,
    )


def _settings(earlier: Result) -> dict[str, Any]:
    settings = stored_settings(earlier)
    del settings["precision"]  # The result records what `auto` came to on its machine.
    return settings | {key: value for key, value in earlier.overrides.items() if key == "precision"}


def _streams_and_tasks(
    request: Request, stored: Request, earlier: Result
) -> tuple[Sequence[str], Sequence[str] | None]:
    """The earlier streams come first, unless those of the request hold the earlier tasks themselves."""
    streams = request.streams
    if not request.stream or _places(streams) <= _places(stored.streams):
        streams = stored.streams
    offered = _task_names(streams, earlier)
    holds_earlier_tasks = set(earlier.tasks) < set(offered)
    if holds_earlier_tasks or _places(streams) & _places(stored.streams):
        new = [name for name in offered if name not in earlier.tasks]
    else:
        try:
            known = _task_names(stored.streams, earlier)
        except UserError as error:
            raise UserError(
                f"The earlier tasks are scored again, so their data is needed. {error} "
                "If it has moved, give its place first: --stream OLD-FOLDER --stream NEW-FOLDER."
            ) from error
        streams = (*stored.streams, *streams)
        offered = _task_names(streams, earlier)
        new = offered[len(known) :]
    if request.tasks is not None:
        named = {name.strip().casefold() for name in request.tasks}
        lists_earlier_tasks = any(name.casefold() in named for name in earlier.tasks)
        return streams, request.tasks if lists_earlier_tasks else [*earlier.tasks, *request.tasks]
    tasks = [*earlier.tasks, *new]
    return streams, None if tasks == offered else tasks


def _task_names(streams: Sequence[str], earlier: Result) -> list[str]:
    """Of the tasks that can be trained."""
    spec = find_streams(streams, []).spec
    has_general_text = earlier.description.scores_general_text
    general = {task.name for task in spec.tasks if task.is_general_text and has_general_text}
    return [name for name in spec.task_names() if name not in general]


def _places(streams: Sequence[str]) -> set[Path]:
    return {Path(stream).expanduser().resolve() for stream in streams}
