"""What a board keeps of a result. A board may have thousands, so only final scores are kept."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from clbench.config.errors import NotARun, UserError, first_line
from clbench.config.views import COSTS
from clbench.results.outcome import Outcome, score
from clbench.results.schema import Result
from clbench.results.store import only_run, read_result

MAX_BOARD_MEGABYTES = 100
_LARGEST_FIGURE = 1e100  # So that squares stay finite.


@dataclass(frozen=True)
class Entry:
    path: Path
    shipped: bool
    run: Result
    """Without its large fields; see `Result.summary`."""
    outcomes: dict[str, Outcome]
    base: Outcome | None


def read_entry(file: Path, shipped: bool = False) -> Entry:
    """Refuses a result whose stated score does not follow from its per-example scores."""
    result = only_run(read_result(file, MAX_BOARD_MEGABYTES))
    try:
        entry = Entry(file, shipped, result.summary(), result.outcomes(), result.base_outcome())
        _check(entry)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{file} is not a sound result: {first_line(error)}. Try `clbench verify`."
        ) from error
    return entry


def read_entries(files: Iterable[Path], shipped: bool = False) -> tuple[list[Entry], list[str]]:
    """The entries of the files that can be read, and an error message for each of the others.

    Measurements are neither.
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
    for outcome in filter(None, [*entry.outcomes.values(), entry.base]):
        if {name: (len(of.values), len(of.sizes)) for name, of in outcome.samples.items()} != counts:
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
