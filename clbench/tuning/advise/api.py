"""`clbench.advise`."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clbench.config.budget import parse_budget
from clbench.config.errors import UserError
from clbench.config.request import make_request
from clbench.data.early_check import check_local_files
from clbench.results.advice import Advice
from clbench.tuning.advise.question import Question


def advise(
    stream: str | Path,
    *,
    budget: str | float,
    model: str | Path | None = None,
    minutes: float = 15,
    tasks: str | Sequence[str] | None = None,
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    no_old_data: bool = False,
    adapters_only: bool = False,
    out: str | Path = "advice",
    quiet: bool = False,
) -> Advice:
    """Does what `clbench advise` does. `settings` holds what `--set` would; they are fixed, and not searched.

    Its `recommended` is None if nothing fits. Another call searches on for its own `minutes`.
    Raises `UserError` for anything that the caller can fix.
    """
    started = time.monotonic()
    if not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
        raise UserError(f"--minutes is how long to search, such as 15, not {minutes!r}.")
    fixed = {key.strip().lower(): value for key, value in (settings or {}).items()}
    request = make_request((), stream, model, tasks, (), data_dir, fixed)
    question = Question(request, parse_budget(budget), minutes, no_old_data, adapters_only)
    check_local_files(request.stream, request.tasks)
    from clbench.tuning.advise.advising import execute  # It imports torch, which takes seconds.

    return execute(question, started, Path(out).expanduser(), quiet)
