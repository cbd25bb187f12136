"""The command line. Commands import what they need when they run, so that `--help` answers at once."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import TextIO

import typer

from clbench.cli.advise import advise
from clbench.cli.check import check
from clbench.cli.compare import compare
from clbench.cli.export import export
from clbench.cli.leaderboard import leaderboard
from clbench.cli.listing import list_all
from clbench.cli.mcqa import mcqa
from clbench.cli.measure import measure
from clbench.cli.report import report
from clbench.cli.run import run
from clbench.cli.submit import reproduce, submit
from clbench.cli.sweep import sweep
from clbench.cli.verify import verify
from clbench.config.disk import reporting_full_disk
from clbench.config.errors import UserError

app = typer.Typer(
    help="Measure what a way of training a language model learns, forgets and costs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run)
app.command()(sweep)
app.command()(submit)
app.command()(reproduce)
app.command()(measure)
app.command()(advise)
app.command()(compare)
app.command()(report)
app.command()(leaderboard)
app.command()(export)
app.command()(mcqa)
app.command()(check)
app.command()(verify)
app.command("list")(list_all)


def main() -> None:
    # torch and transformers import millions of objects. Searching them for cycles, again and again while they
    # load and once more at exit, would take seconds. Code that drops a model collects it explicitly.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Tables hold ± and →, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        with reporting_full_disk():
            try:
                app(prog_name="clbench")
            finally:
                _flush(sys.stdout)
    except BrokenPipeError:
        sys.exit(1)  # A reader such as `head` has closed the pipe. typer and rich exit the same way.
    except UserError as error:
        from clbench.reporting.progress import Reporter

        with suppress(OSError):  # Standard error may be on the full disk too.
            Reporter().say(f"Error: {error}")
        with suppress(OSError):
            _flush(sys.stderr)
        sys.exit(2)


def _flush(stream: TextIO | None) -> None:
    """What cannot be written is dropped, or Python would try again at exit and complain in its own words."""
    if stream is not None:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            raise
