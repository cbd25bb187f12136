"""`clbench check`, as a condition of entering a board."""

from collections.abc import Mapping
from typing import Any

from loky import ProcessPoolExecutor

from clbench.data import cache
from clbench.protocol.errors import UserError
from clbench.workflows.check import CHECK_ENVIRONMENT
from clbench.workflows.check.report import check_strategy
from clbench.workflows.plan.planner import Plan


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
