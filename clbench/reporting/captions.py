"""The title, description and warnings that are printed with a board."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from clbench.config.identity import PROTOCOL_SETTINGS
from clbench.config.request import setting_text
from clbench.config.views import View
from clbench.reporting.board import Board
from clbench.reporting.entry import short_name
from clbench.reporting.ranked import shipped_boards
from clbench.reporting.rows import BoardRow, numbered
from clbench.reporting.run_notes import scoring_basis
from clbench.reporting.tables import (
    ORDER_SD,
    ORDER_SD_MEANING,
    RANK_MEANING,
    WORST_ORDER,
    WORST_ORDER_MEANING,
)
from clbench.results.schema import Result
from clbench.results.store import stored_request

ON_YOUR_DATA = "To run it on a folder of your data, with your model's folder or hub id:"
_MOST_TASKS_NAMED = 8
_YOUR_STRATEGY = "mine.py:Mine"
_TRIAL = "This board is a trial run: it is short and untuned, and says little about which method is better."
_ORIGINS = {
    "embedded": "The text comes with clbench.",
    "pinned": "The data is pinned by address and hash, so anyone gets the same rows.",
    "hub": "The data comes from the hub.",
    "data-dir": "Measured on local samples, not on the hub's full data.",
    "files": "Measured on local files, not on the hub's full data.",
}


def titles(boards: Sequence[Board]) -> dict[str, str]:
    """Each board's title, by its key. Boards of one stream and model also name what tells them apart."""
    names = [_title(board) for board in boards]
    details: list[Callable[[Result], str]] = [
        lambda run: " → ".join(run.tasks),
        lambda run: f"train_size {run.settings.get('train_size') or 'all'}",
        lambda run: f"eval_size {run.settings.get('eval_size') or 'all'}",
        lambda run: f"epochs {run.settings.get('epochs')}",
        lambda run: f"max_length {run.settings.get('max_length')}",
        lambda run: f"data {run.data_fingerprint[:6]}",
    ]
    for detail in details:
        detailed = [f"{name} · {detail(board.run)}" for name, board in zip(names, boards, strict=True)]
        variants = Counter(name for name, _ in set(zip(names, detailed, strict=True)))
        names = [longer if variants[name] > 1 else name for name, longer in zip(names, detailed, strict=True)]
        if len(set(names)) == len(names):
            break
    return dict(zip((board.key for board in boards), numbered(names), strict=True))


def _title(board: Board) -> str:
    run = board.run
    words = [board.name or run.stream, short_name(run.model)]
    if run.model.saved_dtype.endswith("-bit"):
        words.append(run.model.saved_dtype)
    elif run.settings.get("quantize") == "4bit":
        words.append("4-bit")
    if "data-dir" in map(run.data_origins.get, run.data):
        words.append("local sample")
    if board.name:
        words.append("ranked")
    if not board.on_test_data:
        words.append("validation")
    if run.whole_stages:
        words.append(f"score_after {run.settings.get('score_after')}")
    return " · ".join(words)


def heading(title: str, board: Board, view: View) -> str:
    return f"{title} · {view.name}" if len(board.views) > 1 else title


def description(board: Board) -> str:
    if board.name:
        entering = " · ".join(f"{aim}: {words}" for aim, words in commands(board).items())
        return f"{protocol(board)} {tuning(board)} {entering}"
    return f"{protocol(board)} {_TRIAL}" if board.is_trial else protocol(board)


def purpose(board: Board) -> str:
    """What the board tests, in a sentence."""
    run = board.run
    if board.shipped_file and board.shipped_file.description:
        return board.shipped_file.description
    count = f"{len(run.tasks):,} tasks" if len(run.tasks) > 1 else "one task"
    sentence = f"This board tests what is learned and forgotten over {count} of {run.description.title}."
    return f"{sentence} {_TRIAL}" if board.is_trial else sentence


def ranking(view: View) -> str:
    better = "higher" if view.score.higher_is_better else "lower"
    return f"Rows are ranked by {view.score.title}, where {better} is better."


def protocol(board: Board) -> str:
    run = board.run
    tasks, settings, unit = run.tasks, run.settings, run.description.unit
    named = tasks if len(tasks) <= _MOST_TASKS_NAMED else [*tasks[:2], f"{len(tasks) - 3} more", tasks[-1]]
    learned = " → ".join(named)
    if len(board.orders) > 1:
        learned = f"{', '.join(named)} in {len(board.orders):,} orders"
    trained = [size for name, size in run.data.items() if name in tasks]
    epochs = settings.get("epochs")
    origins = [text for origin, text in _ORIGINS.items() if origin in map(run.data_origins.get, tasks)]
    return (
        f"{run.model.name} ({run.model.parameters / 1e6:,.3g}M parameters) learns {learned}. "
        f"Each task has {_span([size.train_examples for size in trained])} training {unit} "
        f"of up to {settings.get('max_length')} tokens, seen {'once' if epochs == 1 else f'{epochs} times'} "
        f"({sum(size.train_tokens for size in trained):,} tokens in all), and is scored on "
        f"{_span([size.eval_examples for size in trained])} {settings.get('eval_split')} {unit}. "
    ) + " ".join(origins)


def tuning(board: Board) -> str:
    submissions = [
        each for entry in board.entries if (each := entry.run.submission) and each.board == board.name
    ]
    if not submissions:
        return "Its rows record no tuning trials, so they may not have been tuned alike."
    trials = _span([len(submission.trials) for submission in submissions])
    return (
        f"Each submitted row had {trials} tuning {'trial' if trials == '1' else 'trials'} on validation data."
    )


def commands(board: Board) -> dict[str, str]:
    """The commands that enter the board and that repeat its best row, each under its purpose."""
    rows = [place.row for place in board.standings(board.views[0]) if place.row.entries]
    row = next((row for row in rows if row.submission), rows[0])
    entry = row.entries[0]
    if not (board.name and row.submission):
        command = entry.run.command
        return {"To enter": _with_another_strategy(entry.run), f"To repeat {row.name}": command}
    named = ["--board", board.name if board.name in shipped_boards() else "FILE"]
    repeated = [*named, "--strategy", row.submission.row] if entry.shipped else [str(entry.path.parent)]
    return {
        "To enter": shlex.join(["clbench", "submit", *named, "--strategy", _YOUR_STRATEGY]),
        "To repeat a row": shlex.join(["clbench", "reproduce", *repeated]),
    }


def _with_another_strategy(run: Result) -> str:
    """The run's command for a strategy of the reader's, with only the settings that define the board."""
    try:
        request = stored_request(run)
    except ValueError:  # Only `clbench verify` and a run's own page check its command.
        return run.command
    settings = {key: value for key, value in request.settings.items() if key in PROTOCOL_SETTINGS}
    return replace(request, strategies=[_YOUR_STRATEGY], settings=settings).command()


def on_your_data(run: Result, with_settings: bool = True) -> str:
    """The command for the run's method on the reader's data.

    It leaves out the shared settings and those that were tuned, because they suit the board's model and data.
    """
    tuned = {key for trial in run.submission.trials for key in trial.settings} if run.submission else set()
    own = {key: value for key, value in run.overrides.items() if "." in key and key not in tuned}
    settings = {key: str(value).lower() if isinstance(value, bool) else value for key, value in own.items()}
    try:
        strategy = stored_request(run).strategy
    except ValueError:  # Only `clbench verify` and a run's own page check its command.
        strategy = run.strategy
    return strategy_command(strategy, settings if with_settings else None)


def strategy_command(strategy: str, settings: Mapping[str, Any] | None = None) -> str:
    flags = [
        word
        for key, value in ({"train_size": "all"} | dict(settings or {})).items()
        for word in ("--set", f"{key}={setting_text(value)}")
    ]
    return shlex.join(
        ["clbench", "run", "--strategy", strategy, "--stream", "my-data", "--model", "my-model", *flags]
    )


def cautions(board: Board, view: View, rows: Sequence[BoardRow] = ()) -> list[str]:
    """What a reader must know before trusting this board's ranks, or a difference between some `rows`."""
    if not board.on_test_data:
        return ["These runs are scored on validation data, which is for tuning. They are not ranked."]
    rows, shares, found = rows or board.rows, board.shares(view), []
    if basis := scoring_basis(board.run):
        found.append(" ".join(basis))
    if board.is_untuned:
        found.append(
            "The shipped rows are untuned: they had no trials on validation data. They have no rank."
        )
    if len({row.orders for row in rows if row.entries}) > 1:
        found.append(
            "These rows do not all cover the same orders, so a gap between two may be due to the order."
        )
    if any(outcome.lacks_documents for row in rows for run in row.outcomes for outcome in run.values()):
        found.append(
            "Windows count as independent where results do not record their documents, or a text is one "
            "document. That makes intervals too narrow."
        )
    single = [row for row in rows if len(row.entries) == 1 and row.samples(view)]
    borrowing = sum(board.borrowed_variance(row, view, shares) is not None for row in single)
    if borrowing:
        found.append(f"{_have_one_seed(borrowing)}, taken to vary as other rows do. That may be far off.")
    if unknown := len(single) - borrowing:
        found.append(
            f"{_have_one_seed(unknown)}, so differences allow only for the choice of test rows there."
        )
    if superseded := sum(row.superseded for row in rows):
        found.append(
            f"Runs left out because a later one has the same order, settings and seed: {superseded}."
        )
    return found


def note(board: Board, view: View, rows: Sequence[BoardRow] = ()) -> str:
    """The text below a printed or downloaded table: the board's, or that of a pair of its `rows`."""
    legend = ["± is half the 95% interval of the mean over a row's runs.", RANK_MEANING]
    if rows:
        legend = ["± is half the 95% interval of the difference, taken as a single comparison."]
    elif len(board.orders) > 1:
        legend.append(f"{WORST_ORDER}: {WORST_ORDER_MEANING.lower()}")
        legend.append(f"{ORDER_SD}: {ORDER_SD_MEANING.lower()}")
    return " ".join([*legend, *cautions(board, view, rows), description(board)])


def _have_one_seed(rows: int) -> str:
    return "1 row has one seed" if rows == 1 else f"{rows:,} rows have one seed"


def _span(counts: Sequence[int]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
