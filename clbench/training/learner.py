"""Model and strategy in one module, which computes the whole loss."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from clbench.config.errors import reporting_memory
from clbench.data.examples import TaskInfo
from clbench.evaluation.steering import Steering
from clbench.kinds import Kind
from clbench.models.base_weights import BaseWeights
from clbench.models.dropout import disable_dropout
from clbench.models.frozen import is_as_saved, unfreeze
from clbench.models.model import Batch, Inputs, Output
from clbench.models.shortcuts import enable_shortcuts
from clbench.strategy.combination import Combination
from clbench.strategy.context import Context
from clbench.training.meter import CostMeter
from clbench.training.processes import Processes
from clbench.training.seeds import reseed
from clbench.training.sharding import freeze_all_but, shard, whole
from clbench.training.teacher import Teacher
from clbench.training.weights import SetAside, replace_weights

Item = TypeVar("Item")
T = TypeVar("T")


class Learner(nn.Module):
    def __init__(self, kind: Kind, strategy: Combination, device: torch.device, precision: str) -> None:
        super().__init__()
        self.kind = kind
        self.model = kind.model
        self.strategy = strategy
        self.device = device
        self.precision = precision
        self.processes = Processes()
        self.meter = CostMeter(self.processes)
        self.set_aside = SetAside()
        # The built-in strategies declare their need, and a sharded model cannot be copied.
        self.teacher = Teacher(strategy.traits.uses_teacher, not (strategy.built_in or kind.settings.shard))
        self.steering: Steering  # `begin_steering` sets it.
        self._tasks_grown = 0
        self._penalty_on_weights = 0.0
        if kind.settings.gradient_checkpointing:
            self.model.backbone.activation_checkpointing_enable({"use_reentrant": False})
            # Only the reentrant form needs this, and it would drag gradients through frozen blocks.
            self.model.backbone.disable_input_require_grads()
        with reporting_memory():
            self._to_device()
            self.shortcuts = (
                enable_shortcuts(self.model, kind.settings.shard, precision)
                if kind.settings.shortcuts
                else []
            )
        # A strategy that is not built in might cache features of a changed backbone, and spoil later runs.
        if strategy.built_in:
            self.model.cached = lambda key, work: self.meter.cached((self._base_model(), key), work)
        self.meter.watch(self.model.backbone)

    @property
    def task_id_use(self) -> str:
        return self.strategy.traits.task_id

    @property
    def defines_prediction(self) -> bool:
        # Until the first task a strategy has grown nothing, so the base model answers alone.
        return bool(self._tasks_grown) and self.strategy.defines_prediction

    def consolidate(self, weights: Mapping[str, Tensor], go_on: bool) -> None:
        self.set_aside.keep(replace_weights(self, weights, keep=not go_on))

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Switches to eval mode without gradients, and afterwards gives each module its mode back."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def begin_steering(self) -> None:
        """Scores the base model on the validation rows by which a strategy steers."""
        self.steering = Steering(self.kind, self, self.of_base_model)

    def grow(self, task: TaskInfo) -> None:
        """Grows the head and the strategy for `task`, and restores any weights that were set aside."""
        own = self.state_dict(keep_vars=True)  # Before growth, which may rename them.
        self.kind.grow(task)
        self.strategy.grow(self.model, task)
        for name, trained in self.set_aside.take().items():
            own[name].detach().copy_(trained)
        self._tasks_grown += 1
        self._to_device()
        self._extend_shortcuts()

    def grow_to(self, tasks: int, seed: int) -> None:
        for task in self.kind.tasks[self._tasks_grown : tasks]:
            reseed(seed, task.info.index, "grow")
            self.grow(task.info)

    def shard(self) -> None:
        unchanged = self.kind.base_weights.unchanged(self)
        self.kind.base_weights = BaseWeights()  # It would keep every whole weight in memory.
        if self.strategy.built_in:  # Any other may train different weights in a later task.
            freeze_all_but(self, self.strategy.phases(self.model, self.kind.tasks[0].info))
        else:
            self.requires_grad_(True)
        shard(self.model.backbone, self.processes, self.precision)
        self.kind.base_weights = BaseWeights(map(self.get_parameter, unchanged))  # Sharding replaces them.

    def unchanged_weights(self) -> list[str]:
        """The names of those that no phase has trained, and that every process still has as loaded."""
        own, *others = self.processes.gather(self.kind.base_weights.unchanged(self))
        return sorted(set(own).intersection(*others))

    @property
    def _ddp_params_and_buffers_to_ignore(self) -> list[str]:
        """DDP reads this. It would otherwise copy these to every process, and so widen them."""
        return [name for name, weight in self.named_parameters(remove_duplicate=False) if is_as_saved(weight)]

    def of_base_model(self, key: object, work: Callable[[], T]) -> T:
        """Scores of the model before any training, which are the same for every strategy."""
        # With several processes, one might find it cached while the others wait for its share of the work.
        if self.processes.size > 1:
            return work()
        key = (self._base_model(), self.kind.settings.micro_batch_size, key)
        # A user's `accept` could have changed the model, so other runs must not get these scores.
        return self.meter.cached(key, work, store=self.strategy.built_in)

    def map(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        return self.processes.map(work, items)

    def _base_model(self) -> tuple[object, ...]:
        return (
            self.kind.description.name,
            self.kind.record.fingerprint,
            self.precision,
            self.kind.settings.shortcuts,
            self.kind.settings.quantize,
        )

    def _to_device(self) -> None:
        (self.strategy if self.kind.settings.shard else self).to(self.device)
        self.eval()

    def _extend_shortcuts(self) -> None:
        """Applies the shortcuts to any layers that a strategy has added."""
        for shortcut in self.shortcuts:
            shortcut.switch(self.model, True)

    def train_only(self, parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
        """Freezes every other weight and turns training mode on."""
        chosen = list(dict.fromkeys(parameters))
        unfreeze(chosen)
        self.kind.base_weights.forget(chosen)
        self.requires_grad_(False).train()
        for weight in chosen:
            weight.requires_grad_(True)
        self._extend_shortcuts()
        if not self.kind.settings.dropout:
            disable_dropout(self)
        return chosen

    def autocast(self) -> AbstractContextManager[object]:
        # Not accelerate's, which would fix one precision for all the runs of a process or a notebook.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def predict(self, inputs: Inputs, task_id: int | None, plain: bool = False) -> Output:
        with self.autocast():
            if self.defines_prediction:
                return self.strategy(self.model, inputs, task_id)
            if plain:
                return self.model(inputs)
            # A penalty may take gradients itself, and would not expect sparse ones.
            return self.model.for_loss(inputs, sparse=not self.strategy.has_penalty)

    def loss(self, output: Output, batch: Batch, factor: float) -> Tensor:
        """`factor` times the weighted sum of the targets' losses."""
        with self.autocast():
            return self.kind.weighted_loss(output, batch, batch.weights * factor)

    def forward(
        self, batch: Batch, ctx: Context, step_weight: float, step_rows: int, scale: float, is_first: bool
    ) -> Tensor:
        """This micro-batch's share of its step's loss, so that the shares add up however the step is cut.

        The first micro-batch of each process carries the whole penalty on weights, as processes are averaged.
        """
        output = self.predict(batch.inputs, ctx.task.index)
        with self.autocast():
            penalty = self.strategy.penalty(self.model, output, ctx)
            on_weights = self.strategy.penalty_on_weights(self.model, output, ctx) if is_first else 0.0
        if isinstance(on_weights, Tensor):
            on_weights = whole(on_weights)
        if is_first:
            self._penalty_on_weights = on_weights.item() if isinstance(on_weights, Tensor) else on_weights
        if self.strategy.has_penalty:
            ctx.log("penalty", penalty + self._penalty_on_weights)
        share = scale * len(batch.examples) / step_rows
        loss = self.loss(output, batch, scale / step_weight)
        return loss + ((penalty + output.router_loss) * share + on_weights)
