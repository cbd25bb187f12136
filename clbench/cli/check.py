"""`clbench check`."""

import os
import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Exit, Option

from clbench.cli.run import assignment
from clbench.reporting.table import Table


def check(
    strategy: Annotated[str, Option(metavar="NAME[+NAME]", help="From `clbench list`, or file.py:Class.")],
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
    ] = None,
) -> None:
    """Test a strategy for leaks, false declarations and having no effect.

    It runs on tiny built-in models and streams, and downloads nothing. The exit status is 1 if a check fails.
    """
    from clbench.reporting.terminal import show
    from clbench.runs.check import CHECK_ENVIRONMENT

    settings = dict(map(assignment, assignments or []))
    os.environ.update(CHECK_ENVIRONMENT)
    with redirect_stdout(sys.stderr):
        from clbench.runs.check.report import check_strategy

        by_kind = check_strategy(strategy, settings)

    tables, failures = [], []
    for name, findings in by_kind.items():
        kind = name.replace("_", " ")
        rows = [[f.check, f.status, "see below" if f.status == "FAILED" else f.detail] for f in findings]
        failed = {number: f for number, f in enumerate(findings) if f.status == "FAILED"}
        tables.append(Table(f"{strategy}, {kind}", ["", "", ""], rows, {(number, 1) for number in failed}))
        for f in failed.values():
            failures.append(f"FAILED {f.check} ({kind}): {f.detail}\nWhat to do: {f.advice}")
    show(tables, failures or ["No check failed."])
    if failures:
        raise Exit(1)
