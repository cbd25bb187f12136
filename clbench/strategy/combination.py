"""One or more strategies acting as one. The order in which `a+b` is written changes no number."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from clbench.config.errors import UserError
from clbench.config.settings import RunSettings
from clbench.data.examples import Example, Examples, TaskInfo, lazy
from clbench.models.model import Inputs, Model, Output
from clbench.strategy.base import Phase, Strategy, Traits
from clbench.strategy.context import Context
from clbench.strategy.hooks import overrides

_OWNED_HOOKS = {"phases": "choose which weights train", "forward": "define the prediction"}
_TURNS = ("data", "model", "loss")
# Changing this order would change the numbers of combinations such as `agem+derpp` and `cacpt+flow`.
_BUILT_IN_ORDER = (
    *("derpp", "agem", "joint", "replay"),
    *("cpt", "finetune", "flow", "cacpt", "mofo", "lwf", "budget", "magmax", "wise_ft", "ewc", "anchor"),
)
_FLAGS = (
    "stores_examples",
    "rereads_tasks",
    "uses_general_data",
    "uses_teacher",
    "grows",
    "steers_by_probes",
)


class Combination(Strategy):
    """Calls the hooks of `parts`, which maps each strategy's name to the strategy."""

    def __init__(self, parts: Mapping[str, Strategy]) -> None:
        super().__init__()
        self.names = sorted(parts)
        self.by_name = {name: parts[name] for name in self.names}
        self.parts = [parts[name] for name in sorted(parts, key=lambda name: _hook_order(name, parts[name]))]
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

    def _refuse_conflicts(self) -> None:
        present = set(self.by_name)
        for name, part in self.by_name.items():
            present |= {f"{name}.{key}" for key in part.settings.model_dump(exclude_defaults=True)}
        for name, part in self.by_name.items():
            if conflicts := part.incompatible.keys() & present:
                other = min(conflicts)
                raise UserError(f"'{name}' cannot combine with '{other}': {part.incompatible[other]}.")

    def _owner(self, hook: str) -> Strategy:
        owners = [name for name, part in self.by_name.items() if overrides(type(part), hook)]
        if len(owners) > 1:
            raise UserError(f"'{owners[0]}' cannot combine with '{owners[1]}': both {_OWNED_HOOKS[hook]}.")
        return self.by_name[owners[0]] if owners else self.parts[0]

    def owner_of(self, hook: str) -> Strategy:
        return self._owners[hook]

    def hooks(self, name: str) -> list[Callable[..., Any]]:
        """The parts' own hooks of that name, such as `gradients`, in the order in which they run."""
        # A budget holds only if nothing changes the weights after it has measured them.
        parts = sorted(self.parts, key=lambda part: part.traits.steers_by_probes)
        return [getattr(part, name) for part in parts if overrides(type(part), name)]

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
        """The sum of the penalties that depend on the micro-batch."""
        parts = (part for part in self.parts if not part.traits.penalty_on_weights)
        return sum(part.penalty(model, output, ctx) for part in parts)

    def penalty_on_weights(self, model: Model, output: Output, ctx: Context) -> Tensor | float:
        """The sum of the others, which are the same for all of a step's micro-batches."""
        return sum(part.penalty(model, output, ctx) for part in self.parts if part.traits.penalty_on_weights)

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        for part in self.parts:
            part.end_task(model, data, ctx)


def is_built_in(cls: type[Strategy]) -> bool:
    return cls.__module__.startswith("clbench.strategies.")


def _hook_order(name: str, part: Strategy) -> tuple[int, bool, int, str]:
    """Sorts by turn. Within a turn, built-in strategies come first, and the others follow by name."""
    cls = type(part)
    if part.traits.stage:
        turn = part.traits.stage
    elif _brings_examples(part.traits):
        turn = "data"
    elif any(overrides(cls, hook) for hook in _OWNED_HOOKS):
        turn = "model"
    else:
        turn = "loss"
    if turn not in _TURNS:
        raise UserError(f"The stage of {cls.__name__} must be one of {', '.join(_TURNS)}, not {turn!r}.")
    listed = is_built_in(cls) and name in _BUILT_IN_ORDER
    place = _BUILT_IN_ORDER.index(name) if listed else len(_BUILT_IN_ORDER)
    return _TURNS.index(turn), not is_built_in(cls), place, name


def _brings_examples(traits: Traits) -> bool:
    return traits.stores_examples or traits.rereads_tasks
