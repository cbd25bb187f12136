"""`clbench check`, as a condition of entering a board.

The checks need their own environment variables, so this file also runs as a program, in a new process.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from clbench.config.errors import UserError
from clbench.data import cache
from clbench.runs.check import CHECK_ENVIRONMENT
from clbench.runs.check.report import check_strategy
from clbench.runs.plan.planner import Plan


def require_checks(strategy: str, settings: Mapping[str, Any], plan: Plan) -> None:
    """Raises `UserError` if the strategy fails a check. The cache remembers code that has passed."""
    kind = plan.kind.description.name
    key = ("passed the checks", plan.code, sorted(settings.items()), kind)
    if cache.recall(key, lambda _: True):
        return
    checked = subprocess.run(
        [sys.executable, "-P", "-m", __name__, strategy, json.dumps(settings, default=str), kind],
        env=os.environ | CHECK_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUTF8": "1"},
        stdout=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )
    if checked.returncode:
        raise UserError(
            f"{strategy} fails `clbench check`, so it cannot enter a board.\n{checked.stdout}".strip()
        )
    cache.store(key, [])


def _failures(strategy: str, settings: str, kind: str) -> list[str]:
    try:
        with redirect_stdout(sys.stderr):  # A strategy's own prints must not get among the failures.
            findings = check_strategy(strategy, json.loads(settings), kind)[kind]
    except UserError as error:
        return [str(error)]
    return [f"{f.check}: {f.detail} {f.advice}" for f in findings if f.status == "FAILED"]


if __name__ == "__main__":
    if failures := _failures(*sys.argv[1:]):
        print(*failures, sep="\n")
        sys.exit(1)
