"""`clbench.measure`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clbench.reporting.measurement import own_worst_table
from clbench.reporting.progress import Reporter
from clbench.results.measured import MeasuredResult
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
    """Scores checkpoints against their base model, as `clbench measure` does, and returns the result.

    The result's `changes` hold the verdicts, and `over_budget` names the checkpoints that exceed `budget`.

    Args:
        base: The model before training: a folder or a hub id.
        checkpoints: Models, PEFT adapters, hub ids, or a Trainer's output folder.
        more_checkpoints: Further checkpoints.
        stream: Your texts or conversations. Without it, only general text is scored.
        tasks: Picks among the stream's tasks.
        probes: lm-eval tasks to score too.
        data_dir: Folders from which hub data sets and pinned files are read.
        settings: What `--set` would give.
        budget: How far the perplexity of any general text may rise, as `"3%"` or 0.03. A chat model must
            also keep its answers.
        out: Gets one folder for each measurement.
        quiet: Prints no progress.
        show_text: Prints your texts that got worst to standard error.

    Raises:
        UserError: For anything that the caller can fix.
    """
    request = make_scoring_request(stream, tasks, probes, data_dir, settings, budget)
    given = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    from clbench.runs.measure.measuring import execute  # It imports torch, which takes seconds.

    result = execute(str(base), list(map(str, [*given, *more_checkpoints])), request, Path(out), quiet)
    if show_text and (worst := own_worst_table(result)):
        Reporter().table(worst)
    return result
