"""`clbench.measure`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clbench.reporting.progress import Reporter
from clbench.results.measured import MeasuredResult
from clbench.results.worst import own_worst_table
from clbench.runs.measure.request import make_scoring_request


def measure(
    base: str | Path,
    checkpoints: str | Path | Sequence[str | Path],
    *more_checkpoints: str | Path,
    stream: str | Path | None = None,
    tasks: str | Sequence[str] | None = None,
    probes: str | Sequence[str] = (),
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    budget: str | float | None = None,
    out: str | Path = "measurements",
    quiet: bool = False,
    show_text: bool = False,
) -> MeasuredResult:
    """Does what `clbench measure` does, and returns the result. `settings` holds what `--set` would.

    Its `changes` hold the verdicts, and `over_budget` names the checkpoints that exceed `budget`.
    `show_text` prints the user's texts that got worst to standard error.
    Raises `UserError` for anything that the caller can fix.
    """
    request = make_scoring_request(stream, tasks, probes, data_dir, settings, budget)
    given = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    from clbench.runs.measure.measuring import execute  # It imports torch, which takes seconds.

    result = execute(str(base), list(map(str, [*given, *more_checkpoints])), request, Path(out), quiet)
    if show_text and (worst := own_worst_table(result)):
        Reporter().table(worst)
    return result
