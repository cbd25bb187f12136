"""One or more strategies acting as one. Neither their names nor the order in `a+b` changes a number."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from types import CodeType
from typing import Any

from torch import Tensor, nn

from clbench.config.errors import UserError
from clbench.config.settings import RunSettings
from clbench.data.examples import Example, Examples, TaskInfo, lazy
from clbench.models.model import Inputs, Model, Output
from clbench.strategy.base import Phase, Strategy, Traits
from clbench.strategy.context import Context
from clbench.strategy.hooks import asks_for, has_hook

_OWNED_HOOKS = {"phases": "choose which weights train", "forward": "define the prediction"}
_STAGES = ("data", "model", "loss")
_FLAGS = ("stores_examples", "rereads_tasks", "uses_general_data", "grows", "steers_by_probes")


class Combination(Strategy):
    def __init__(self, parts: Mapping[str, Strategy]) -> None:
        super().__init__()
        self.names = sorted(parts)
        self.by_name = {name: parts[name] for name in self.names}
        self.parts = sorted(self.by_name.values(), key=_hook_order)
        # Checkpoints number the parts by name, with those that bring in examples first.
        stored = sorted(self.by_name.values(), key=lambda part: not _brings_examples(part.traits))
        self.members = nn.ModuleDict({str(stored.index(part)): part for part in self.parts})
        self._refuse_conflicts()
        self._owners = {hook: self._owner(hook) for hook in _OWNED_HOOKS}
        flags: dict[str, Any] = {flag: any(getattr(p.traits, flag) for p in self.parts) for flag in _FLAGS}
        flags["shardable"] = all(part.traits.shardable for part in self.parts)
        self.traits = replace(self._owners["forward"].traits, **flags)
        self.built_in = all(is_built_in(type(part)) for part in self.parts)
        self.defines_prediction = overrides(type(self._owners["forward"]), "forward")
        self.has_penalty = any(overrides(type(part), "penalty") for part in self.parts)
        self.needs_teacher = any(asks_for(type(part), "teacher") for part in self.parts)

    def _refuse_conflicts(self) -> None:
        present = set(self.by_name)
        for name, part in self.by_name.items():
            present |= {f"{name}.{key}" for key in part.settings.model_dump(exclude_defaults=True)}
        for name, part in self.by_name.items():
            for other in sorted(part.incompatible.keys() & present):
                raise UserError(f"'{name}' cannot combine with '{other}': {part.incompatible[other]}.")

    def _owner(self, hook: str) -> Strategy:
        owners = [name for name, part in self.by_name.items() if overrides(type(part), hook)]
        if len(owners) > 1:
            raise UserError(f"'{owners[0]}' cannot combine with '{owners[1]}': both {_OWNED_HOOKS[hook]}.")
        return self.by_name[owners[0]] if owners else self.parts[0]

    def owner_of(self, hook: str) -> Strategy:
        return self._owners[hook]

    def hooks(self, name: str, arguments: int = 2) -> list[Callable[..., Any]]:
        """The parts' optional hooks of that name, such as `gradients`, in the order in which they run."""
        # A budget holds only if nothing changes the weights after it has measured them.
        parts = sorted(self.parts, key=lambda part: part.traits.steers_by_probes)
        return [getattr(part, name) for part in parts if has_hook(part, name, arguments)]

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        # The right learning rate depends on which weights train, so their owner has the last word.
        parts = sorted(self.parts, key=lambda part: overrides(type(part), "phases"))
        return {key: value for part in parts for key, value in part.defaults(kind, preset).items()}

    def accept(self, model: Model, settings: RunSettings) -> None:
        for part in self.parts:
            part.accept(model, settings)

    def grow(self, model: Model, task: TaskInfo) -> None:
        for part in self.parts:
            part.grow(model, task)

    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        for part in self.parts:
            part.begin_task(model, data, ctx)

    def examples(self, data: Examples, ctx: Context) -> Sequence[Example]:
        for part in self.parts:
            data = lazy(part.examples(data, ctx))
        return data

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        owner = self._owners["phases"]
        return owner.phases(model, task) if overrides(type(owner), "phases") else super().phases(model, task)

    def batch(self, rows: list[Example], ctx: Context) -> list[Example]:
        for part in self.parts:
            rows = part.batch(rows, ctx)
        return rows

    def weigh(self, example: Example) -> Example:
        for part in self.parts:
            example = part.weigh(example)
        return example

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        return self._owners["forward"](model, inputs, task_id)

    def penalty(self, model: Model, output: Output, ctx: Context) -> Tensor | float:
        return sum(part.penalty(model, output, ctx) for part in self.parts)

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        for part in self.parts:
            part.end_task(model, data, ctx)


def overrides(cls: type[Strategy], hook: str) -> bool:
    return getattr(cls, hook) is not getattr(Strategy, hook)


def is_built_in(cls: type[Strategy]) -> bool:
    return cls.__module__.startswith("clbench.strategies.")


def _hook_order(part: Strategy) -> tuple[object, ...]:
    """By stage. Within one, built-in strategies come first, and the rest as their code and settings sort."""
    cls = type(part)
    owns_a_hook = any(overrides(cls, hook) for hook in _OWNED_HOOKS)
    stage = part.traits.stage or (
        "data" if _brings_examples(part.traits) else "model" if owns_a_hook else "loss"
    )
    if stage not in _STAGES:
        raise UserError(f"The stage of {cls.__name__} must be one of {', '.join(_STAGES)}, not {stage!r}.")
    return _STAGES.index(stage), not is_built_in(cls), nameless_code(cls), repr(part.settings.model_dump())


def nameless_code(cls: type[Strategy]) -> tuple[list[str], list[bytes]]:
    """The names and constants that it uses, less its own name; and its bytecode, which varies with Python."""

    def words(value: Any) -> Iterator[str]:
        if inspect.isfunction(value):
            yield from words(inspect.unwrap(value).__code__)  # Past decorators such as torch.no_grad().
        elif isinstance(value, CodeType):
            yield from words((*value.co_names, *value.co_consts))
        elif isinstance(value, tuple):
            yield from chain.from_iterable(map(words, value))
        elif isinstance(value, int | float | str):
            yield re.sub(rf"(?<![A-Za-z]){re.escape(cls.__name__)}(?![a-z])", "", repr(value))

    own = [base for base in reversed(cls.__mro__) if base not in Strategy.__mro__]
    members = [
        value for base in own for name, value in vars(base).items() if name[:2] != "__" or callable(value)
    ]
    methods = [inspect.unwrap(member).__code__ for member in members if inspect.isfunction(member)]
    return list(words(tuple(members))), [method.co_code for method in methods]


def _brings_examples(traits: Traits) -> bool:
    return traits.stores_examples or traits.rereads_tasks
