"""A strategy under check on one kind of task, with the runs that the checks share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from clbench.strategy.base import Strategy
from clbench.workflows.check.stored_rows import class_attributes
from clbench.workflows.check.toys import FIXED_SETTINGS, TASKS, TRAIN_ROWS, Toy, scored_texts
from clbench.workflows.check.trial import Trial
from clbench.workflows.plan.registry import StrategyClass, find

MIXED = [*scored_texts(0)[:7], scored_texts(1)[0], *scored_texts(2)[:2]]
"""Mostly from one task, so that a vote over the batch overrules the others."""
_UNSHUFFLED = {"dropout": False, "batch_size": TRAIN_ROWS}  # In one batch, the order is of no account.


class Plain(Strategy):
    """Plain training."""


@dataclass(frozen=True)
class FinishedTrial:
    """A trial, with its predictions on `MIXED` from before any check has touched it."""

    trial: Trial
    predictions: list[Tensor]
    changed_on_class: Sequence[str] = ()


@dataclass
class Subject:
    found: Sequence[StrategyClass]
    toy: Toy
    given: Mapping[str, Any]

    def trial(self, changes: Mapping[str, Any] | None = None, **options: Any) -> Trial:
        settings = {**self.toy.settings, **self.given, **FIXED_SETTINGS, **(changes or {})}
        return Trial(self.found, self.toy).run(settings, **options)

    @cached_property
    def first(self) -> FinishedTrial:
        def on_classes() -> dict[str, str]:
            return {
                name: repr(value) for part in self.found for name, value in class_attributes(part.cls).items()
            }

        before, finished = on_classes(), _finished(self.trial())
        changed = [name for name, value in on_classes().items() if value != before.get(name)]
        return replace(finished, changed_on_class=changed)

    @cached_property
    def second(self) -> FinishedTrial:
        return _finished(self.trial())

    @cached_property
    def resumed(self) -> FinishedTrial:
        """Interrupted after the first task, and again inside the last."""
        out = self.toy.folder / "resumed"
        self.trial(out=out, stop_before=1)
        self.trial(out=out, stop_before=len(TASKS), inside_task=True)
        return _finished(self.trial(out=out))

    def with_other_test_rows(self) -> FinishedTrial:
        return _finished(self.trial(scored="other", stop_before=len(TASKS)))

    def beside_plain_training(self) -> tuple[FinishedTrial, FinishedTrial]:
        """Both without dropout and shuffling, for as many steps as usual, under the same shared settings."""
        shared = self.first.trial.result.settings
        steps = shared["epochs"] * -(-TRAIN_ROWS // shared["batch_size"])
        changes = _UNSHUFFLED | {"epochs": steps}
        plain = Subject([find(Plain)], self.toy, shared)
        return (
            _finished(self.trial(changes, stop_before=len(TASKS))),
            _finished(plain.trial(changes, stop_before=len(TASKS))),
        )


def _finished(trial: Trial) -> FinishedTrial:
    return FinishedTrial(trial, trial.predict(MIXED))
