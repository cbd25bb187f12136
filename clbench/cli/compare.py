"""`clbench compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders, result files, or folders of runs.")
    ],
) -> None:
    """Set runs side by side, with the share of samples on which each is worse."""
    from ..results import compare as comparison
    from ..results.store import find_results, load_result
    from ..terminal import show

    show(*comparison.compare([load_result(found) for run in runs for found in find_results(run)]))
