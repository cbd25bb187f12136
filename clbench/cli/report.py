"""`clbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders, result files, or folders of runs.")
    ],
    output: Annotated[Path, Option(metavar="FILE.html", help="Where to write the page.")] = Path(
        "report.html"
    ),
    show_text: Annotated[
        bool, Option("--show-text", help="Quote your documents, prompts, answers and labels.")
    ] = False,
) -> None:
    """Write one self-contained page on a run, a comparison, a measurement or advice."""
    from clbench.reporting.terminal import show
    from clbench.runs import report as workflow

    show([], [f"The report is in {workflow.report(runs, output=output, show_text=show_text)}."])
