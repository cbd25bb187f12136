"""`clbench check`, as a condition of entering a board."""

from collections.abc import Mapping
from typing import Any

from loky import ProcessPoolExecutor

from clbench.config.errors import UserError
from clbench.data import cache
from clbench.runs.check import CHECK_ENVIRONMENT
from clbench.runs.check.report import check_strategy
from clbench.runs.plan.planner import Plan


def require_checks(strategy: str, settings: Mapping[str, Any], plan: Plan) -> None:
    """The checks need an environment of their own, and so a process. Code that has passed is let in."""
    kind = plan.kind.description.name
    key = ("passed the checks", plan.code, sorted(settings.items()), kind)
    if cache.recall(key, lambda _: True):
        return
    with ProcessPoolExecutor(1, env=CHECK_ENVIRONMENT) as pool:
        findings = pool.submit(check_strategy, strategy, settings, kind).result()[kind]
    if failed := [f"{f.check}: {f.detail} {f.advice}" for f in findings if f.status == "FAILED"]:
        raise UserError(
            "\n".join([f"{strategy} fails `clbench check`, so it cannot enter a board.", *failed])
        )
    cache.store(key, [])
