"""A strategy under check on one kind of task, with the runs that the checks share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clbench.runs.check.toys import Toy
from clbench.runs.check.trial import Trial
from clbench.runs.plan.registry import StrategyClass


@dataclass
class Subject:
    found: Sequence[StrategyClass]
    toy: Toy
    settings: Mapping[str, Any]

    def trial(self, changes: Mapping[str, Any] | None = None, **options: Any) -> Trial:
        return Trial(self.found, self.toy, {**self.settings, **(changes or {})}, **options)

    @cached_property
    def first(self) -> Trial:
        return self.trial()

    @cached_property
    def second(self) -> Trial:
        return self.trial()

    @cached_property
    def resumed(self) -> Trial:
        """Interrupted after the first task, and again inside the last."""
        out = self.toy.folder / "resumed"
        self.trial(out=out, stop="after first task")
        self.trial(out=out, stop="inside last task")
        return self.trial(out=out)
