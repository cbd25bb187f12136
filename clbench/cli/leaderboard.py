"""`clbench leaderboard`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clbench.config.errors import UserError

_DEFAULT_FOLDERS = ("runs", "submissions", "measurements", "advice")


def leaderboard(
    folders: Annotated[
        list[Path] | None,
        Argument(metavar="[DIR]...", help=f"Your results. By default: {', '.join(_DEFAULT_FOLDERS)}."),
    ] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=1, max=65535, metavar="N", help="By default, the first free one from 8501.")
    ] = None,
    browser: Annotated[bool, Option(help="Open it in a browser, if there is a screen.")] = True,
    shipped: Annotated[bool, Option(help="Show the results that come with clbench beside yours.")] = True,
    usage_stats: Annotated[bool, Option("--usage-stats", help="Let Streamlit send its statistics.")] = False,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Write the ranked boards there as static pages, and stop.")
    ] = None,
    show_text: Annotated[
        bool, Option("--show-text", help="Let the exported pages quote your prompts, answers and labels.")
    ] = False,
) -> None:
    """Browse your runs and the shipped results: boards, trade-offs, single runs and the papers' claims."""
    folders = [folder.expanduser() for folder in folders or []]
    for folder in folders:
        if not folder.exists():
            raise UserError(f"{folder} does not exist.")
    if export:
        from clbench.reporting.terminal import show

        # Pages are for publishing, so they hold a user's own runs only if those were named.
        site = import_module("clbench.leaderboard.export")
        first = site.export(export.expanduser(), folders, shipped, show_text)
        show([], [f"The pages start at {first}."])
        return
    launch = import_module("clbench.leaderboard.launch")
    launch.serve(folders or list(map(Path, _DEFAULT_FOLDERS)), shipped, host, port, browser, usage_stats)
