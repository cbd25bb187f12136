"""`clbench verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from clbench.config.errors import UserError

_MOST_SHOWN = 10


def verify(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders, result files, or folders of runs.")
    ],
) -> None:
    """Recompute each result's metrics from its per-example scores, and check its fields against each other.

    The exit status is 1 if a result contradicts itself, and 2 if one cannot be read.
    """
    from clbench.reporting.terminal import make_console, plain
    from clbench.results.store import RESULT_FILE, load_result, results_in
    from clbench.results.verify import contradictions

    console, errors, status = make_console(), make_console(stderr=True), 0
    for path in [found for run in runs for found in results_in(run) or [run]]:
        try:
            found = contradictions(load_result(path))
        except UserError as error:  # The other results are still worth verifying.
            errors.print(plain(f"Error: {error}"), soft_wrap=True)
            status = 2
            continue
        lines = [f"{'FAILED' if found else 'ok'} {path.parent if path.name == RESULT_FILE else path}"]
        lines += found[:_MOST_SHOWN]
        if len(found) > _MOST_SHOWN:
            lines.append(f"... and {len(found) - _MOST_SHOWN} more")
        console.print(plain("\n  ".join(lines)), soft_wrap=True)
        status = max(status, bool(found))
    raise Exit(int(status))
