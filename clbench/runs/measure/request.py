"""What a user asks to be scored, whichever models it is scored under."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clbench.config.errors import UserError
from clbench.config.request import Request, make_request, parse_budget
from clbench.data.early_check import check_local_files


def make_scoring_request(
    stream: str | Path | None,
    tasks: str | Sequence[str] | None,
    probes: str | Sequence[str],
    data_dir: str | Path | Sequence[str | Path],
    settings: Mapping[str, Any] | None,
    budget: str | float | None,
) -> Request:
    """From the public functions' arguments. Refuses what can be refused without torch."""
    request = make_request((), stream or "", None, tasks, probes, data_dir, settings)
    if budget is not None:
        request = replace(request, budget=parse_budget(budget))
    if request.stream:
        check_local_files(request.stream, request.tasks)
    elif request.tasks is not None:
        raise UserError("--tasks picks among a stream's tasks, but there is no --stream.")
    return request
