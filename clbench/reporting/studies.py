"""Results that are about one user's model, and so are on no board: those of `measure` and `advise`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from clbench.config.errors import NotARun
from clbench.reporting.captions import short_name
from clbench.reporting.entry import MAX_BOARD_MEGABYTES, Entry, read_entry
from clbench.results.advice import ADVICE_FILE, load_advice
from clbench.results.store import read_result, results_in

_ADVICE_DEPTH = 2


class Study(NamedTuple):
    path: Path
    title: str
    finished_at: str


def files_in(place: Path) -> list[Path]:
    """The file that `place` is, or the results and the advice inside it."""
    if not place.is_dir():
        return [place] * place.exists()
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
        title = f"{result.stages[-1].name} against {short_name(result.model)}"
        return Study(file, title + f" · {result.stream}" * bool(result.tasks), result.finished_at)
