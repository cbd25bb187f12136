"""`clbench.advise`."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clbench.config.errors import UserError
from clbench.config.request import make_request, parse_budget
from clbench.data.early_check import check_local_files
from clbench.results.advice import Advice

_NOT_TO_BE_SET = {
    "eval_split": "trials are scored on validation rows, and the recommendation on test rows",
    **dict.fromkeys(("eval_every", "score_after"), "trials are scored at their end"),
    "shard": "the search runs in one process",
    **dict.fromkeys(("budget.rise", "anchor.budget"), "it follows from --budget"),
}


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
    """Searches, as `clbench advise` does, for the way of training that learns most within a budget.

    The advice's `recommended` is None if nothing fits. Another call searches on for its own `minutes`.

    Args:
        stream: The texts or conversations to learn: a built-in stream, a file or a folder.
        budget: How far the perplexity of any general text may rise, as `"3%"` or 0.03. A chat model must
            also keep its answers.
        model: A hub id or a folder. By default, that of a quick run.
        minutes: How long this call may take.
        tasks: Picks and orders the stream's tasks.
        data_dir: Folders from which hub data sets and pinned files are read.
        settings: What `--set` would give. These are fixed, and not searched.
        no_old_data: Replays neither the stream's `replay` source nor earlier tasks.
        adapters_only: Trains only LoRA adapters.
        out: Gets one folder for each search.
        quiet: Prints no progress.

    Raises:
        UserError: For anything that the caller can fix.
    """
    started = time.monotonic()
    if not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
        raise UserError(f"--minutes is how long to search, such as 15, not {minutes!r}.")
    request = replace(
        make_request((), stream, model, tasks, (), data_dir, settings), budget=parse_budget(budget)
    )
    if refused := sorted(request.settings.keys() & _NOT_TO_BE_SET.keys()):
        raise UserError(f"{refused[0]} cannot be set here: {_NOT_TO_BE_SET[refused[0]]}.")
    check_local_files(request.stream, request.tasks)
    from clbench.tuning.advise.advising import execute  # It imports torch, which takes seconds.

    return execute(request, started, minutes, no_old_data, adapters_only, Path(out).expanduser(), quiet)
