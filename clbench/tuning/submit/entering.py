"""Checks a strategy, tunes it, runs it on a ranked board, and leaves its results ready to be shipped."""

import gc
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from clbench.config.errors import Diverged, UserError
from clbench.config.identity import PROTOCOL_SETTINGS
from clbench.config.request import Request, RunOptions, make_request, setting_text
from clbench.config.views import Measure
from clbench.reporting.entry import read_entries
from clbench.reporting.progress import Reporter
from clbench.reporting.ranked import BoardRun, RankedBoard, find_board
from clbench.results.schema import Result
from clbench.results.store import shipped_results
from clbench.results.submission import Submission, TuningTrial
from clbench.runs.plan.planner import Plan, make_plan
from clbench.runs.run.runner import execute
from clbench.tuning.search import Point, Ranges, next_point, search_ranges
from clbench.tuning.submit.checking import require_checks
from clbench.tuning.submit.row_folder import WORKING_FOLDER, write_row
from clbench.tuning.trial import trial_score


def submit(
    board: str | Path,
    strategy: str,
    *,
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    out: str | Path = "submissions",
    quiet: bool = False,
) -> list[Result]:
    """Enters a strategy on a ranked board, as `clbench submit` does, and returns the row's results.

    A submission that was interrupted continues.

    Args:
        board: The name of a shipped board, or a board's file.
        strategy: A name, `a+b` or `file.py:Class`.
        data_dir: Folders from which pinned files are read.
        settings: What `--set` would give. These are fixed, and not tuned.
        out: Gets one folder for each row.
        quiet: Prints no progress.

    Raises:
        UserError: For anything that the caller can fix.
    """
    if not isinstance(strategy, str):
        raise UserError(
            "Others must be able to repeat a row, so give its strategy by name or as file.py:Class."
        )
    ranked, out, reporter = find_board(board), Path(out).expanduser(), Reporter(quiet)
    request = make_request(strategy, ranked.stream, ranked.model, data_dir=data_dir, settings=settings)
    fixed = request.settings
    if refused := fixed.keys() & {*PROTOCOL_SETTINGS, "lr"} - {"score_after"}:
        raise UserError(
            f"The board sets its sizes and tunes lr for every row, so {min(refused)} cannot be given."
        )

    def request_for(run: BoardRun, tuned: Mapping[str, Any]) -> Request:
        return replace(
            request, seed=run.seed, tasks=run.order, settings={**ranked.settings, **fixed, **tuned}
        )

    plan = make_plan(request_for(ranked.runs[0], {}))
    if plan.kind.whole_stages:  # The stream or the strategy's defaults may have set it, too.
        raise UserError("A ranked board's rows are scored in full, so score_after must be `each`.")
    measure = plan.score
    declared = search_ranges(plan.strategy, plan.kind.description.name, plan.kind.settings.lr)
    ranges = {key: bounds for key, bounds in declared.items() if key not in fixed}
    _announce(ranked, plan.strategy_name, ranges, reporter)
    require_checks(strategy, fixed, plan)

    progress = _Progress(reporter, measure, total=ranked.trials + len(ranked.runs))
    trials: list[TuningTrial] = []
    while len(trials) < ranked.trials and (point := next_trial(ranges, trials, measure)) is not None:
        progress.begin(len(trials) + 1, "trial", point)
        try:
            on_validation = request_for(ranked.runs[0], {**point, "eval_split": "validation"})
            score = trial_score(on_validation, out / WORKING_FOLDER)
        except Diverged:
            score = None
        progress.end(score, "validation")
        trials.append(TuningTrial(settings=point, score=score))

    submission = Submission(board=ranked.name, row=_row_name(plan, fixed), trials=trials)
    best = submission.best(measure.sign)
    if best.score is None:
        raise UserError(
            "Every tuning trial diverged. Declare a lower range of lr in the strategy's `search`."
        )
    for key, value in best.settings.items():
        if value in ranges[key]:
            reporter.say(
                f"Note: the best {key}, {value:g}, is at the end of its range, so a better one may lie "
                "beyond it. The strategy's `search` can declare a wider range."
            )
    results = []
    for number, run in enumerate(ranked.runs, ranked.trials + 1):
        progress.begin(number, f"seed {run.seed}", best.settings)
        results.append(execute(request_for(run, best.settings), RunOptions(out / WORKING_FOLDER, quiet=True)))
        progress.end(results[-1].headline_score()[1], "test")
    return write_row(results, submission, plan, out)


def next_trial(ranges: Ranges, trials: Sequence[TuningTrial], measure: Measure) -> Point | None:
    """The settings to try after `trials`, for the best value of `measure`. A trial that diverged loses."""
    return next_point(
        ranges, [(t.settings, -math.inf if t.score is None else measure.sign * t.score) for t in trials]
    )


def _announce(board: RankedBoard, strategy: str, ranges: Ranges, reporter: Reporter) -> None:
    tuned = ", ".join(f"{key} from {low:g} to {high:g}" for key, (low, high) in ranges.items())
    reporter.say(
        f"{strategy} on the board {board.name}: `clbench check`, then {board.trials} trials on "
        f"validation data ({tuned or 'nothing to tune'}), then {len(board.runs)} runs."
    )
    shipped = [entry.run for entry in read_entries(shipped_results())[0]]
    costs = [run.cost for run in shipped if run.submission and run.submission.board == board.name]
    if costs:
        seconds = median(cost.train_seconds + cost.eval_seconds for cost in costs)
        total = seconds * (board.trials + len(board.runs))
        reporter.say(f"A typical row takes about {_duration(total)} on one core.")


@dataclass
class _Progress:
    """Says how far a row's trials and runs have come."""

    reporter: Reporter
    measure: Measure
    total: int
    number: int = 0
    started: float = 0

    def begin(self, number: int, label: str, settings: Mapping[str, Any]) -> None:
        gc.collect()  # A model's hooks make reference cycles, which would keep it in memory beside the next.
        self.number, self.started = number, time.monotonic()
        tried = " ".join(f"{key}={value:g}" for key, value in settings.items())
        self.reporter.say(f"[{number}/{self.total}] {label} {tried}")

    def end(self, score: float | None, split: str) -> None:
        if score is None:
            self.reporter.say("  It diverged.")
            return
        left = (time.monotonic() - self.started) * (self.total - self.number)
        to_go = f" About {_duration(left)} to go." if left else ""
        self.reporter.say(f"  {self.measure.title} {score:.{self.measure.decimals}f} on {split} data.{to_go}")


def _duration(seconds: float) -> str:
    return f"{seconds / 60:,.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


def _row_name(plan: Plan, fixed: Mapping[str, Any]) -> str:
    changed = {key: plan.overrides[key] for key in sorted(plan.overrides) if key.lower() in fixed}
    words = [f"{key}={setting_text(value)}".lower() for key, value in changed.items()]
    return " ".join([plan.strategy_name, *(word.removeprefix(f"{plan.strategy_name}.") for word in words)])
