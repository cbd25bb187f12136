"""The class that every strategy extends."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from clbench.config.kinds import KINDS
from clbench.config.settings import RunSettings
from clbench.data.examples import Example, Examples, TaskInfo
from clbench.models.model import Inputs, Model, Output
from clbench.strategy.context import Context


class StrategySettings(BaseModel):
    """Base of a strategy's settings. Each field can be given as `--set NAME.FIELD=VALUE`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a strategy declares about itself. Results carry it, so that like is compared with like."""

    kinds: tuple[str, ...] = tuple(KINDS)
    task_id: Literal["ignored", "optional", "required"] = "ignored"
    """Whether predictions use the task's identity. With `required` there are no task-agnostic scores."""
    stores_examples: bool = False
    rereads_tasks: bool = False
    """Opens `ctx.earlier_tasks()`, whose whole size then counts as stored."""
    uses_general_data: bool = False
    """Opens `ctx.general_text()`."""
    grows: bool = False
    shardable: bool = False
    """Works with `shard=true`: it trains only the backbone, and grows that only before the first task."""
    # The hash of a notebook's class includes this repr. Later fields stay out of it, so that the hashes in
    # stored runs remain valid.
    stage: Literal["data", "model", "loss"] | None = field(default=None, repr=False)
    """Its turn in `a+b`. By default `data` if it stores or rereads examples, `model` if it has
    `phases` or `forward`, and otherwise `loss`."""
    steers_by_probes: bool = field(default=False, repr=False)
    """Calls `ctx.general_rise`, which scores the validation rows of the general text."""
    uses_teacher: bool = field(default=False, repr=False)
    """Needed only if `ctx.teacher()` is first called after a task's weights have begun to change."""
    penalty_on_weights: bool = field(default=False, repr=False)
    """Its `penalty` reads neither `output` nor `ctx.batch`, and so is called only once a step."""


@dataclass(frozen=True)
class Phase:
    """One stretch of training with a fresh optimiser and schedule. All other weights are frozen in it."""

    parameters: Iterable[nn.Parameter]
    name: str = ""
    lr_scale: float = 1.0


class Strategy(nn.Module):
    """A way of training over a stream of tasks. Every hook is optional; with none, it is plain training.

    For each task the hooks run in the order in which they stand here. Whatever must outlive a task belongs
    in parameters, buffers or `get_extra_state`: those are checkpointed and counted as stored.

    In every hook, `model` is the model that is trained, `task` describes the current task, `data` holds its
    training examples, and `ctx` offers the services of the loop. `kind` names the kind of task, such as
    "classification", and `preset` is "quick" or "paper".
    """

    full_name: ClassVar[str]
    """Its name in words, such as "Elastic weight consolidation". Its docstring's opening gives its idea."""
    family: ClassVar[str]
    """The kind of method that it is, such as "replay". The leaderboard has a colour for each family."""
    version: ClassVar[int]
    """Of a built-in strategy: raised whenever its numbers change. Any other is known by its source."""
    Settings: ClassVar[type[BaseModel]] = StrategySettings
    incompatible: ClassVar[Mapping[str, str]] = {}
    """By name, the strategies that it cannot combine with and kinds that it cannot serve, with reasons."""
    traits: Traits = Traits()
    settings: Any

    def __init__(self, settings: Any = None) -> None:
        super().__init__()
        self.settings = self.Settings() if settings is None else settings

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        """Shared settings, such as `lr`, that this method needs in place of the preset's."""
        return {}

    def search(self, kind: str) -> Mapping[str, tuple[float, float] | None]:
        """The range of each setting worth tuning, its own or `lr`; it is searched on a log scale.

        Unless it is named here, `lr` goes from a tenth to ten times its default. None leaves it out.
        """
        return {}

    def accept(self, model: Model, settings: RunSettings) -> None:
        """Raises `UserError` for a model or shared settings that it cannot serve, before anything is run."""

    def grow(self, model: Model, task: TaskInfo) -> None:
        """Adds adapters, blocks or prompts. Reads no data, because resuming calls it again."""

    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        """Runs before the task's training, with dropout off."""

    def examples(self, data: Examples, ctx: Context) -> Sequence[Example]:
        """What one epoch goes through."""
        return data

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        """Which weights train. As a generator, it can prepare each phase just before yielding it."""
        return [Phase([*model.parameters(), *self.parameters()])]

    def batch(self, rows: list[Example], ctx: Context) -> list[Example]:
        """The rows of one optimiser step, given those drawn for it."""
        return rows

    def weigh(self, example: Example) -> Example:
        """Gives a training row, new or replayed, its context and weights. Must depend on the row alone."""
        return example

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        """The prediction. `task_id` is the current task in training, and None in task-agnostic scoring."""
        return model(inputs)

    def penalty(self, model: Model, output: Output, ctx: Context) -> Tensor | float:
        """Called for each micro-batch. The step adds the mean of these calls, weighted by their rows.

        With the trait `penalty_on_weights`, it is called for a step's first micro-batch only.
        """
        return 0.0

    def gradients(self, model: Model, ctx: Context) -> None:
        """Runs once a step, when each weight's `grad` is complete and not yet clipped. It may change them."""

    def after_step(self, model: Model, ctx: Context) -> None:
        """Runs after the optimiser's step, while `ctx.step` and the gradients are still the step's."""

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        """Runs after the task's training and before scoring, with dropout off."""

    def consolidate(self, model: Model, ctx: Context) -> tuple[Mapping[str, Tensor], bool] | None:
        """The weights to score and export, by name, and whether the next task trains on from them."""
        return None

    def memory_needs(self, tasks: int) -> dict[str, float]:
        """Not public: what it needs beyond plain training, at its peak in a stream of that many tasks.

        `copies` counts fp32 copies of each trained weight, and `logits` those of a micro-batch's logits.
        `rows` is what it adds to a step, as a multiple of the step's own rows.
        """
        return {}

    def before_export(self, fewest_rows: int) -> Iterable[int]:
        """Not public: removes from a classifier the statistics that rest on fewer rows than `fewest_rows`.

        Returns the classes whose predictions this may change.
        """
        return ()
