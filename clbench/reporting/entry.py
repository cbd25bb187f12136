"""Reads and checks stored results: in brief for boards and lists, and in full for a page of their own."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from clbench.config.errors import NotARun, UserError, first_line
from clbench.config.views import COSTS, QUESTIONS
from clbench.results.advice import ADVICE_FILE, load_advice
from clbench.results.outcome import Outcome, score
from clbench.results.questions import counted
from clbench.results.schema import ModelRecord, Result
from clbench.results.store import load_result, only_run, read_result, results_in
from clbench.results.verify import contradictions

MAX_BOARD_MEGABYTES = 100
_LARGEST_FIGURE = 1e100  # The square of a larger one could overflow in a variance.
_ADVICE_DEPTH = 2


@dataclass(frozen=True)
class Entry:
    """What a board keeps of a run. A board may have thousands, so only the final scores are kept."""

    path: Path
    shipped: bool
    run: Result
    """Without its large fields; see `Result.summary`."""
    outcomes: dict[str, Outcome]
    base: dict[str, Outcome]
    guessing: dict[str, Outcome]
    """Of always guessing the commonest class, by view."""
    open_book: dict[str, Outcome]


def read_entry(file: Path, shipped: bool = False) -> Entry:
    """Reads the run in `file`. `shipped` says whether it came with clbench.

    A result whose stated score does not follow from its per-example scores is refused.
    """
    result = only_run(read_result(file, MAX_BOARD_MEGABYTES))
    try:
        entry = Entry(
            file,
            shipped,
            result.summary(),
            result.outcomes(),
            result.base_outcomes(),
            result.guessing_outcomes(),
            result.open_book_outcomes(),
        )
        _check(entry)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{file} is not a sound result: {first_line(error)}. Try `clbench verify`."
        ) from error
    return entry


def read_entries(files: Iterable[Path], shipped: bool = False) -> tuple[list[Entry], list[str]]:
    """The entries of the files that can be read, and an error message for each of the others.

    The results of `clbench measure` are on no board, and are skipped without a message.
    """
    entries, problems = [], []
    for file in files:
        try:
            entries.append(read_entry(file, shipped))
        except NotARun:
            continue
        except UserError as error:
            problems.append(str(error))
    return entries, problems


def _check(entry: Entry) -> None:
    run = entry.run
    if not entry.outcomes:
        raise ValueError("its scores do not cover its tasks")
    counts = {name: (size.eval_examples,) * 2 for name, size in run.data.items()}
    figures = [run.model.parameters, *(getattr(run.cost, measure.key) for measure in COSTS)]
    asked = {name: (run.questions[name].roles.count("plain"),) * 2 for name in counted(run.questions)}
    for view_name, outcome in [*entry.outcomes.items(), *entry.base.items()]:
        found = {name: (len(of.values), len(of.sizes)) for name, of in outcome.samples.items()}
        if found != (asked if view_name == QUESTIONS.name else counts):
            raise ValueError("its scores do not cover its data")
        if any(
            of.documents is not None and len(of.documents) != len(of.values)
            for of in outcome.samples.values()
        ):
            raise ValueError("its documents do not cover its scores")
        figures += outcome.figures.values()
    if max(abs(figure or 0) for figure in figures) > _LARGEST_FIGURE:
        raise ValueError("it holds a figure that no run can give")
    for view in run.views():
        if final := entry.outcomes.get(view.name):
            stated = final.figures[view.score.key] or 0
            if not math.isclose(stated, score(final.samples, final.shares)):
                raise ValueError(f"its {view.score.title} does not follow from its scores")


class Study(NamedTuple):
    """A result of `measure` or `advise`. It is about one user's model, and so is on no board."""

    path: Path
    title: str
    finished_at: str


def files_in(place: Path) -> list[Path]:
    """The file that `place` is, or the results and the advice inside it."""
    if not place.is_dir():
        return [place] if place.exists() else []
    near = (file for depth in range(_ADVICE_DEPTH + 1) for file in place.glob("*/" * depth + ADVICE_FILE))
    return [*sorted(near), *results_in(place)]


def read_entry_or_study(file: Path, shipped: bool = False) -> Entry | Study:
    if file.name == ADVICE_FILE:
        advice = load_advice(file)
        written = datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat(timespec="seconds")
        title = f"Advice for {short_name(advice.model)} · {advice.stream} · budget {100 * advice.budget:g}%"
        return Study(file, title, written)
    try:
        return read_entry(file, shipped)
    except NotARun:
        result = read_result(file, MAX_BOARD_MEGABYTES)
        count, last = len(result.stages) - 1, result.stages[-1].name
        measured = f"{count:,} checkpoints, up to {last}," if count > 1 else last
        title = f"{measured} against {short_name(result.model)}"
        return Study(file, f"{title} · {result.stream}" if result.tasks else title, result.finished_at)


def short_name(model: ModelRecord) -> str:
    """The model's name without its owner or a commit's hash. A named revision, such as `@step1000`, stays."""
    return re.sub("@[0-9a-f]{40}$", "", model.name).rstrip("/").rpartition("/")[2]


def load_sound_result(path: Path) -> Result:
    """The whole result, unless one of its figures does not follow from its scores."""
    if faults := contradictions(result := load_result(path)):
        raise UserError(f"{path} contradicts itself: {faults[0]}. `clbench verify` says more.")
    return result
