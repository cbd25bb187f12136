"""What the user sees while waiting. All of it goes to standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from clbench.reporting.table import Table
from clbench.reporting.terminal import make_console, plain, print_tables


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self._console = make_console(stderr=True, quiet=quiet)

    def say(self, message: str) -> None:
        self._console.print(plain(message), soft_wrap=True)

    def table(self, table: Table, whole: str = "") -> None:
        print_tables(self._console, [table], whole)

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        columns = (
            TextColumn("{task.description:<28}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
        )
        hidden = self._console.is_jupyter and not find_spec("ipywidgets")  # rich would warn for each bar.
        # Steps can take minutes, so the estimate of time left must look further back than rich's 30 s.
        with Progress(
            *columns, console=self._console, refresh_per_second=2, speed_estimate_period=3600, disable=hidden
        ) as bars:
            bar = bars.add_task(plain(label).plain, total=total)
            yield lambda steps: bars.advance(bar, steps)
