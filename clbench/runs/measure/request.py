"""What a user asks to be scored, whichever models it is scored under."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clbench.config.budget import parse_budget
from clbench.config.errors import UserError
from clbench.config.request import listed
from clbench.data.early_check import check_local_files


@dataclass(frozen=True)
class ScoringRequest:
    stream: str | None
    tasks: Sequence[str] | None
    probes: Sequence[str]
    data_dirs: Sequence[str | Path]
    settings: dict[str, Any]
    budget: float | None


def make_scoring_request(
    stream: str | Path | None,
    tasks: str | Sequence[str] | None,
    probes: str | Sequence[str],
    data_dir: str | Path | Sequence[str | Path],
    settings: Mapping[str, Any] | None,
    budget: str | float | None,
) -> ScoringRequest:
    """From the public functions' arguments. Refuses what can be refused without torch."""
    request = ScoringRequest(
        stream=None if stream is None else str(stream),
        tasks=None if tasks is None else listed(tasks),
        probes=listed(probes),
        data_dirs=[data_dir] if isinstance(data_dir, str | Path) else data_dir,
        settings={key.strip().lower(): value for key, value in (settings or {}).items()},
        budget=None if budget is None else parse_budget(budget),
    )
    if request.stream is not None:
        check_local_files(request.stream, request.tasks)
    elif request.tasks is not None:
        raise UserError("--tasks picks among a stream's tasks, but there is no --stream.")
    return request
