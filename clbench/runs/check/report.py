"""Puts a strategy through every check, on each kind of task that it serves."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from clbench.config.errors import UserError
from clbench.config.kinds import KINDS
from clbench.config.request import split_names
from clbench.kinds import kind_class
from clbench.runs.check.checks import CHECKS, Failed, Skipped
from clbench.runs.check.toys import FIXED_SETTINGS, Toy
from clbench.runs.check.trial import Crash, Subject
from clbench.runs.plan.registry import find
from clbench.strategy.base import Strategy

_AFTER_A_CRASH = (
    "Fix that first. `clbench run` with this strategy shows the traceback of a crash. If the strategy is not "
    "meant for this kind of task, name its kinds with `Traits(kinds=...)`."
)


class Finding(NamedTuple):
    check: str
    status: Literal["passed", "FAILED", "skipped"]
    detail: str
    advice: str = ""


def check_strategy(
    strategy: str | type[Strategy], settings: Mapping[str, Any] | None = None, only_kind: str | None = None
) -> dict[str, list[Finding]]:
    """Checks `strategy`, a class or what `--strategy` takes, and returns the findings by kind of task.

    `settings` holds what `--set` would. `only_kind` limits the check to that kind of task.
    A request that `run` would refuse raises `UserError`.
    """
    found = [find(part) for part in (split_names(strategy) if isinstance(strategy, str) else [strategy])]
    given = {key.strip().lower(): value for key, value in (settings or {}).items()}
    if fixed := given.keys() & FIXED_SETTINGS:
        raise UserError(f"`check` has its own data and precision, so it does not take --set {min(fixed)}.")
    kinds = [kind for kind in KINDS if all(kind in part.cls.traits.kinds for part in found)]
    if not kinds:
        served = "; ".join(f"'{part.name}' serves {part.cls.traits.kinds}" for part in found)
        raise UserError(f"There is no kind of task to check on, among {tuple(KINDS)}: {served}.")
    kind_settings = {key for kind in KINDS.values() for key in kind.own_settings}
    findings = {}
    for kind in [only_kind] if only_kind else kinds:
        of_other_kinds = kind_settings.difference(KINDS[kind].own_settings)
        own = {key: value for key, value in given.items() if key not in of_other_kinds}
        with tempfile.TemporaryDirectory(prefix="clbench-check-") as folder:
            subject = Subject(found, Toy(kind_class(kind), Path(folder)), own)
            findings[kind] = list(_findings(subject))
    return findings


def _findings(subject: Subject) -> Iterator[Finding]:
    try:
        tasks = subject.first.result.tasks
    except Crash as crash:
        yield Finding("run", "FAILED", str(crash), _AFTER_A_CRASH)
        yield from (Finding(check.name, "skipped", "it does not run") for check in CHECKS)
        return
    yield Finding("run", "passed", f"it trains and scores {len(tasks)} tasks")
    for check in CHECKS:
        try:
            yield Finding(check.name, "passed", check.test(subject))
        except Skipped as reason:
            yield Finding(check.name, "skipped", str(reason))
        except (Failed, Crash, UserError) as fault:
            yield Finding(check.name, "FAILED", str(fault), check.advice)
