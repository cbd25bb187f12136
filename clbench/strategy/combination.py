"""One or more strategies acting as one. The order in which they were named never matters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ..errors import UserError
from ..examples import Example, Examples, TaskInfo, lazy
from ..model import Inputs, Model, Output
from ..settings import RunSettings
from .base import Phase, Strategy, Traits
from .foreign import ForeignLoop

if TYPE_CHECKING:
    from ..training.context import Context

_OWNED_HOOKS = {"phases": "choose which weights train", "forward": "define the prediction"}
_FLAGS = ("stores_examples", "rereads_tasks", "uses_general_data", "grows")


class Combination(Strategy):
    def __init__(self, parts: Mapping[str, Strategy]) -> None:
        super().__init__()
        self.names = sorted(parts)
        self.by_name = {name: parts[name] for name in self.names}
        # Those that bring in old examples go first, so that the others treat old and new alike.
        self.parts = sorted(self.by_name.values(), key=lambda part: not _brings_examples(part.traits))
        self.members = nn.ModuleList(self.parts)
        self._refuse_conflicts()
        self._owners = {hook: self._owner(hook) for hook in _OWNED_HOOKS}
        flags: dict[str, Any] = {flag: any(getattr(p.traits, flag) for p in self.parts) for flag in _FLAGS}
        flags["shardable"] = all(part.traits.shardable for part in self.parts)
        self.traits = replace(self._owners["forward"].traits, **flags)
        self.built_in = all(type(part).__module__.startswith("clbench.strategies.") for part in self.parts)
        self.defines_prediction = overrides(self._owners["forward"], "forward")

    @property
    def foreign_loop(self) -> ForeignLoop | None:
        return next((part for part in self.parts if isinstance(part, ForeignLoop)), None)

    def _refuse_conflicts(self) -> None:
        for name, part in self.by_name.items():
            if isinstance(part, ForeignLoop) and len(self.parts) > 1:
                raise UserError(f"'{name}' cannot combine with others: it brings its own training loop.")
            for other in sorted(part.incompatible.keys() & self.by_name.keys()):
                raise UserError(f"'{name}' cannot combine with '{other}': {part.incompatible[other]}.")

    def _owner(self, hook: str) -> Strategy:
        owners = [name for name, part in self.by_name.items() if overrides(part, hook)]
        if len(owners) > 1:
            raise UserError(f"'{owners[0]}' cannot combine with '{owners[1]}': both {_OWNED_HOOKS[hook]}.")
        return self.by_name[owners[0]] if owners else self.parts[0]

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        # The right learning rate depends on which weights train, so their owner has the last word.
        parts = [*self.parts, self._owners["phases"]]
        return {key: value for part in parts for key, value in part.defaults(kind, preset).items()}

    def accept(self, model: Model, settings: RunSettings) -> None:
        for part in self.parts:
            part.accept(model, settings)

    def grow(self, model: Model, task: TaskInfo) -> None:
        for part in self.parts:
            part.grow(model, task)

    def begin_task(self, model: Model, data: Examples, ctx: "Context") -> None:
        for part in self.parts:
            part.begin_task(model, data, ctx)

    def examples(self, data: Examples, ctx: "Context") -> Sequence[Example]:
        for part in self.parts:
            data = lazy(part.examples(data, ctx))
        return data

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        owner = self._owners["phases"]
        return owner.phases(model, task) if overrides(owner, "phases") else super().phases(model, task)

    def batch(self, rows: list[Example], ctx: "Context") -> list[Example]:
        for part in self.parts:
            rows = part.batch(rows, ctx)
        return rows

    def weigh(self, example: Example) -> Example:
        for part in self.parts:
            example = part.weigh(example)
        return example

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        return self._owners["forward"](model, inputs, task_id)

    def penalty(self, model: Model, output: Output, ctx: "Context") -> Tensor | float:
        return sum(part.penalty(model, output, ctx) for part in self.parts)

    def end_task(self, model: Model, data: Examples, ctx: "Context") -> None:
        for part in self.parts:
            part.end_task(model, data, ctx)


def overrides(part: Strategy, hook: str) -> bool:
    return getattr(type(part), hook) is not getattr(Strategy, hook)


def _brings_examples(traits: Traits) -> bool:
    return traits.stores_examples or traits.rereads_tasks
