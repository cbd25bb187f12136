"""Checks a strategy, tunes it, runs it on a ranked board, and leaves its results ready to be shipped."""

import gc
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from clbench.config.errors import Diverged, UserError
from clbench.config.identity import PROTOCOL_SETTINGS, setting_key
from clbench.config.request import Request, RunOptions, make_request
from clbench.config.views import Measure
from clbench.reporting.entry import read_entries
from clbench.reporting.progress import Reporter
from clbench.reporting.ranked import BoardRun, RankedBoard, find_board
from clbench.results.schema import Result
from clbench.results.store import shipped_results
from clbench.results.submission import Submission, TuningTrial
from clbench.runs.plan.planner import Plan, make_plan
from clbench.runs.run.runner import execute
from clbench.strategy.hooks import has_hook
from clbench.tuning.submit.checking import require_checks
from clbench.tuning.submit.row_folder import WORKING_FOLDER, write_row
from clbench.tuning.submit.search import Point, Ranges, compass_search
from clbench.tuning.submit.trial import trial_score


def submit(
    board: str | Path,
    strategy: str,
    *,
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    out: str | Path = "submissions",
    quiet: bool = False,
) -> list[Result]:
    """Does what `clbench submit` does, and returns the row's results. `settings` are fixed, and not tuned.

    A submission that was interrupted continues. Raises `UserError` for anything that the caller can fix.
    """
    if not isinstance(strategy, str):
        raise UserError(
            "Others must be able to repeat a row, so give its strategy by name or as file.py:Class."
        )
    fixed = {key.strip().lower(): value for key, value in (settings or {}).items()}
    for key in fixed.keys() & {*PROTOCOL_SETTINGS, "lr"}:
        raise UserError(f"The board sets its sizes and tunes lr for every row, so {key} cannot be given.")
    ranked, out = find_board(board), Path(out).expanduser()
    request = make_request(strategy, ranked.stream, ranked.model, None, (), data_dir, ranked.settings | fixed)
    plan = make_plan(replace(request, seed=ranked.runs[0].seed, tasks=ranked.runs[0].order))
    score = plan.kind.description.views[0].score
    row = _Row(ranked, request, score, out / WORKING_FOLDER, Reporter(quiet))
    ranges = {key: bounds for key, bounds in search_ranges(plan).items() if key not in fixed}
    row.announce(plan.strategy_name, ranges)
    require_checks(strategy, fixed, plan)

    name = _row_name(plan, fixed)
    submission = Submission(board=ranked.name, row=name, trials=row.tune(ranges))
    best = submission.best(score.sign)
    if best.score is None:
        raise UserError(
            "Every tuning trial diverged. Declare a lower range of lr in the strategy's `search`."
        )
    row.note_edges(best.settings, ranges)
    results = [row.run(run, best.settings) for run in ranked.runs]
    return write_row(results, submission, plan, out)


def search_ranges(plan: Plan) -> Ranges:
    """What the parts declare. Without a range of its own, lr goes from a tenth to ten times its default."""
    rate, shared = plan.kind.settings.lr, type(plan.kind.settings).model_fields
    ranges: dict[str, Any] = {"lr": (float(f"{rate / 10:g}"), float(f"{rate * 10:g}"))}
    names = {part: name for name, part in plan.strategy.by_name.items()}
    # As with defaults, the part that chooses the weights has the last word on their rate.
    for part in (*plan.strategy.parts, plan.strategy.owner_of("phases")):
        declared = part.search(plan.kind.description.name) if has_hook(part, "search", 1) else {}
        for key, bounds in declared.items():
            own = key in part.Settings.model_fields
            if not (own or key in shared.keys() - {*PROTOCOL_SETTINGS}) or (
                bounds and not 0 < bounds[0] < bounds[1]
            ):
                raise UserError(
                    f"The `search` of '{names[part]}' must map its settings, or lr, to (low, high) with "
                    f"0 < low < high. It has {key}: {bounds}."
                )
            ranges[setting_key(names[part] * own, key.lower())] = bounds
    return {key: bounds for key, bounds in ranges.items() if bounds}


class _Row:
    """Makes a row's runs, and says how far they have come."""

    def __init__(
        self, board: RankedBoard, request: Request, score: Measure, out: Path, reporter: Reporter
    ) -> None:
        self._board, self._request, self._score, self._out, self._reporter = (
            board,
            request,
            score,
            out,
            reporter,
        )
        self._started, self._total, self._start = 0, board.trials + len(board.runs), 0.0

    def announce(self, strategy: str, ranges: Ranges) -> None:
        board = self._board
        tuned = ", ".join(f"{key} from {low:g} to {high:g}" for key, (low, high) in ranges.items())
        self._reporter.say(
            f"{strategy} on the board {board.name}: `clbench check`, then {board.trials} trials on "
            f"validation data ({tuned or 'nothing to tune'}), then {len(board.runs)} runs."
        )
        shipped = [entry.run for entry in read_entries(shipped_results())[0]]
        seconds = [_seconds(run) for run in shipped if run.submission and run.submission.board == board.name]
        if seconds:
            total = median(seconds) * self._total
            self._reporter.say(f"A typical row takes about {_duration(total)} on one core.")

    def tune(self, ranges: Ranges) -> list[TuningTrial]:
        trials = []

        def score(point: Point) -> float:
            request = self._begin("trial", self._board.runs[0], point, "validation")
            try:
                value = trial_score(request, self._out)
            except Diverged:
                self._reporter.say("  It diverged.")
                trials.append(TuningTrial(settings=point, score=None))
                return -math.inf
            self._end(value, "validation")
            trials.append(TuningTrial(settings=point, score=value))
            return self._score.sign * value

        compass_search(ranges, self._board.trials, score)
        self._started = self._board.trials
        return trials

    def note_edges(self, best: Mapping[str, Any], ranges: Ranges) -> None:
        for key in (key for key, bounds in ranges.items() if best[key] in bounds):
            self._reporter.say(
                f"Note: the best {key}, {best[key]:g}, is at the end of its range, so a better one may lie "
                "beyond it. The strategy's `search` can declare a wider range."
            )

    def run(self, run: BoardRun, settings: Mapping[str, Any]) -> Result:
        result = execute(self._begin(f"seed {run.seed}", run, settings), RunOptions(self._out, quiet=True))
        self._end(result.headline_score()[1], "test")
        return result

    def _begin(self, label: str, run: BoardRun, settings: Mapping[str, Any], split: str = "") -> Request:
        self._started, self._start = self._started + 1, time.monotonic()
        tried = " ".join(f"{key}={value:g}" for key, value in settings.items())
        self._reporter.say(f"[{self._started}/{self._total}] {label} {tried}")
        settings = {**self._request.settings, **settings} | ({"eval_split": split} if split else {})
        return replace(self._request, seed=run.seed, tasks=run.order, settings=settings)

    def _end(self, value: float, split: str) -> None:
        gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
        left = (time.monotonic() - self._start) * (self._total - self._started)
        self._reporter.say(
            f"  {self._score.title} {value:.{self._score.decimals}f} on {split} data."
            + f" About {_duration(left)} to go." * bool(left)
        )


def _seconds(result: Result) -> float:
    return result.cost.train_seconds + result.cost.eval_seconds


def _duration(seconds: float) -> str:
    return f"{seconds / 60:,.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


def _row_name(plan: Plan, fixed: Mapping[str, Any]) -> str:
    changed = {key: plan.overrides[key] for key in sorted(plan.overrides) if key.lower() in fixed}
    words = [
        f"{key}={','.join(map(str, v)) if isinstance(v, list) else v}".lower() for key, v in changed.items()
    ]
    return " ".join([plan.strategy_name, *(word.removeprefix(f"{plan.strategy_name}.") for word in words)])
