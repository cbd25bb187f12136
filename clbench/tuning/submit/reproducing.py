"""Runs stored results again from their stored settings, and says whether their scores hold."""

import gc
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from clbench.config.errors import UserError, unknown
from clbench.config.request import Request, RunOptions, make_request, split_names
from clbench.reporting.entry import read_entries
from clbench.reporting.ranked import find_board
from clbench.results.differences import Contender, difference
from clbench.results.schema import Result
from clbench.results.store import (
    find_results,
    load_result,
    only_run,
    shipped_results,
    stored_request,
    stored_settings,
)
from clbench.runs.plan.configuration import find_parts
from clbench.runs.plan.registry import available
from clbench.runs.run.runner import execute

_ROUNDING = 5
"""Scores this many units of their last shown digit apart always agree: processors round differently."""


@dataclass(frozen=True)
class Reproduction:
    agrees: bool
    measure: str
    shipped: float
    """The stored score, as a mean over the runs."""
    new: float
    tolerance: float
    differences: list[str]
    """In data, model, code, versions and processor."""
    runs: list[dict[str, Any]]
    """Each run's seed, tasks and two scores."""


def reproduce(
    run: str | Path | None = None,
    *,
    board: str | Path | None = None,
    strategy: str | None = None,
    data_dir: str | Path | Sequence[str | Path] = (),
    quiet: bool = False,
) -> Reproduction:
    """Runs stored results again, as `clbench reproduce` does, and says whether their scores agree.

    Args:
        run: The folder of a run or of a submission.
        board: In place of `run`, the ranked board whose shipped row is repeated.
        strategy: With `board`, the row. With `run`, the strategy if it came from a file, because clbench
            runs no code that a result names.
        data_dir: Folders from which pinned files are read. By default, those of the stored run.
        quiet: Prints no progress.
    """
    if (run is None) == (board is None) or (board and not strategy):
        raise UserError("Give a run, or --board and --strategy.")
    if run is not None:
        stored = [only_run(load_result(file)) for file in find_results(Path(run).expanduser())]
    else:
        stored, strategy = _shipped_row(find_board(board or "").name, strategy or ""), None
    rows = {(each.strategy, each.stream, each.submission and each.submission.row) for each in stored}
    if len(rows) > 1:
        raise UserError(f"{run} holds runs of several rows. Name one run, or one submission.")
    with tempfile.TemporaryDirectory(prefix="clbench-reproduce-") as out:
        requests = [_request(result, strategy, data_dir) for result in stored]
        repeated = []
        for request in requests:
            repeated.append(execute(request, RunOptions(Path(out), quiet=quiet)))
            gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
        return _compare(stored, repeated)


def _shipped_row(board: str, row: str) -> list[Result]:
    rows: dict[str, list[Path]] = {}
    for entry in read_entries(shipped_results())[0]:
        if (submission := entry.run.submission) and submission.board == board:
            rows.setdefault(submission.row, []).append(entry.path)
    strategy, *fixed = row.lower().split() or [""]
    if (name := " ".join(["+".join(sorted(split_names(strategy))), *fixed])) not in rows:
        raise unknown(f"row of the board {board}", row, rows)
    return list(map(load_result, rows[name]))


def _request(result: Result, strategy: str | None, data_dir: Any) -> Request:
    if not (strategy or result.code.keys() <= set(available())):
        raise UserError(
            f"The strategy '{result.strategy}' is not installed, and clbench runs no code that a result "
            "names. If you trust its file, give it as --strategy file.py:Class."
        )
    parts = find_parts(split_names(strategy) if strategy else list(result.code))
    if [part.name for part in parts] != list(result.code):
        raise UserError(f"This is a run of '{result.strategy}', not of '{strategy}'.")
    model, stored = result.model, stored_request(result)
    request = make_request(
        parts,
        stored.streams if stored.stream else result.stream,
        f"{model.name.partition('@')[0]}@{model.revision}" if model.revision else model.name,
        result.tasks,
        (),
        data_dir or [folder for folder in stored.data_dirs if Path(folder).is_dir()],
        {"shard": False},
        result.preset,
        result.seed,
    )
    return replace(request, inherited=stored_settings(result), inherited_general=result.general)


def _compare(stored: list[Result], again: list[Result]) -> Reproduction:
    """They agree if they had the same rows and model, and their gap is within the test rows' noise."""
    pairs, (view, _) = list(zip(stored, again, strict=True)), stored[0].headline_score()
    runs = [
        {
            "seed": old.seed,
            "tasks": old.tasks,
            "shipped": old.headline_score()[1],
            "new": new.headline_score()[1],
        }
        for old, new in pairs
    ]
    shipped, new = (fmean(run[key] for run in runs) for key in ("shipped", "new"))  # type: ignore[misc]
    comparable = all(_inputs(old) == _inputs(new) for old, new in pairs)
    tolerance = _ROUNDING * 10.0**-view.score.decimals
    for pair in pairs if comparable else ():
        one, other = (result.outcomes()[view.name] for result in pair)
        gap = difference(Contender([one.samples]), Contender([other.samples]), one.shares)
        tolerance = max(tolerance, gap.margin or 0)
    differences = list(dict.fromkeys(line for pair in pairs for line in _differences(*pair)))
    agrees = comparable and abs(new - shipped) <= tolerance
    return Reproduction(agrees, view.score.title, shipped, new, tolerance, differences, runs)


def _inputs(result: Result) -> dict[str, str]:
    return {"the data": result.data_fingerprint[:12], "the model": result.model.fingerprint[:12]}


def _differences(old: Result, new: Result) -> Iterator[str]:
    def facts(result: Result) -> dict[str, Any]:
        code = {f"the code of {name}": str(code) for name, code in result.code.items()}
        return _inputs(result) | code | result.versions | result.hardware

    before, now = facts(old), facts(new)
    for key, value in now.items():
        if (then := before.get(key, "not recorded")) != value:
            yield f"{key}: {then} then, {value} now"
