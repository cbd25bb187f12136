"""`clbench submit` and `clbench reproduce`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from clbench.cli.run import DataDirs, assignment
from clbench.config.allocator import reuse_freed_memory


def submit(
    board: Annotated[str, Option(metavar="NAME|FILE", help="From `clbench list`, or a board's file.")],
    strategy: Annotated[str, Option(metavar="NAME[+NAME]", help="From `clbench list`, or file.py:Class.")],
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a setting; may be repeated.")
    ] = None,
    data_dir: DataDirs = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets one folder per row.")] = Path("submissions"),
) -> None:
    """Check a strategy, tune it with a ranked board's trials, run it, and print its rank.

    An interrupted submission continues when the same command is given again.
    """
    from clbench.reporting.ranked import find_board

    settings = dict(map(assignment, assignments or []))
    find_board(board)  # A wrong name need not wait for torch.
    reuse_freed_memory()
    with redirect_stdout(sys.stderr):  # A strategy's own prints must not get among the tables.
        from clbench.tuning.submit import entering

        results = entering.submit(board, strategy, data_dir=data_dir or (), settings=settings, out=out)

    from clbench.tuning.submit.standing import show_standing

    show_standing(results)


def reproduce(
    run: Annotated[Path | None, Argument(metavar="[RUN]", help="A run's folder, or a submission's.")] = None,
    board: Annotated[str | None, Option(metavar="NAME", help="In place of RUN: a ranked board.")] = None,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="The board's row; with RUN, its strategy if that is a file.")
    ] = None,
    data_dir: DataDirs = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON and nothing else.")] = False,
) -> None:
    """Run a shipped row, or any run, again from its stored settings, and say whether its score agrees.

    The exit status is 1 if it does not.
    """
    reuse_freed_memory()
    with redirect_stdout(sys.stderr):
        from clbench.reporting.terminal import show
        from clbench.tuning.submit import reproducing

        found = reproducing.reproduce(run, board=board, strategy=strategy, data_dir=data_dir or ())
    if as_json:
        print(json.dumps(asdict(found), indent=1))
    else:
        verdict = (
            f"It {'agrees' if found.agrees else 'does NOT agree'}: {found.measure} was {found.shipped:.3f} "
            f"and is {found.new:.3f}, with a tolerance of {found.tolerance:.3f}."
        )
        show(
            [],
            [verdict, "\n  ".join(["What differs:", *(found.differences or ["nothing that is recorded"])])],
        )
    raise Exit(0 if found.agrees else 1)
