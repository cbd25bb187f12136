"""`clbench compare`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from clbench.config.errors import UserError


class Format(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    CSV = "csv"
    LATEX = "latex"


class ViewName(StrEnum):
    AGNOSTIC = "task-agnostic"
    AWARE = "task-aware"
    PERPLEXITY = "perplexity"
    QUESTIONS = "questions"


def compare(
    runs: Annotated[
        list[Path] | None, Argument(metavar="[RUN]...", help="Run folders, result files, or folders of runs.")
    ] = None,
    form: Annotated[Format, Option("--format", case_sensitive=False, help="How to print.")] = Format.TERMINAL,
    view: Annotated[
        ViewName | None,
        Option(case_sensitive=False, help="Where a board has several; by default, the stream's own."),
    ] = None,
    pair: Annotated[
        tuple[str, str] | None, Option(metavar="A B", help="Two rows of a board, task by task.")
    ] = None,
    shipped: Annotated[bool, Option("--shipped", help="Add the results that come with clbench.")] = False,
) -> None:
    """Print the leaderboard's table for these runs: one for each protocol, with means over seeds and ranks.

    In the terminal, your two best rows of each are also compared task by task. --pair chooses others.
    """
    from clbench.reporting.progress import Reporter
    from clbench.runs.compare import print_boards

    if not runs and not shipped:
        raise UserError("Name some runs, as in `clbench compare runs`, or give --shipped.")
    if pair and pair[0] == pair[1]:
        raise UserError("--pair takes two different rows.")
    problems = print_boards(runs or [], shipped, form, view, pair or ())
    for problem in problems:
        Reporter().say(f"Error: {problem}")
    raise Exit(2 if problems else 0)
