"""Model and strategy in one module, which computes the whole loss."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor, nn

from ..examples import TaskInfo
from ..kinds import Kind
from ..model import Batch, Inputs, Output
from ..speed.dropout import use_fast_dropout
from ..speed.products import use_fast_products
from ..strategy.combination import Combination, overrides
from ..team import Team
from .meter import Meter
from .seeds import reseed
from .sharding import shard

if TYPE_CHECKING:
    from .context import Context

T = TypeVar("T")


class Learner(nn.Module):
    def __init__(self, kind: Kind, strategy: Combination, device: torch.device, precision: str) -> None:
        super().__init__()
        self.kind = kind
        self.model = kind.model
        self.strategy = strategy
        self.device = device
        self.precision = precision
        self.team = Team()
        self.meter = Meter(self.team)
        self._tasks_grown = 0
        # Another author's penalty may take gradients of its own.
        self._allows_sparse = strategy.built_in or not any(overrides(p, "penalty") for p in strategy.parts)
        if kind.settings.gradient_checkpointing:
            self.model.backbone.activation_checkpointing_enable({"use_reentrant": False})
            # Only the reentrant form needs this, and it would drag gradients through frozen blocks.
            self.model.backbone.disable_input_require_grads()
        self._place()
        if not kind.settings.shard:  # A sharded head is whole only inside the model's own pass.
            self.model.find_shortcuts()
        # Another author's strategy might call features frozen that are not, and spoil every later run.
        if strategy.built_in:
            self.model.cached = lambda key, work: self.meter.cached((self._base_model(), key), work)
        self.meter.watch(self.model.backbone)

    @property
    def task_id_use(self) -> str:
        return self.strategy.traits.task_id

    def grow(self, task: TaskInfo) -> None:
        self.kind.grow(task)
        self.strategy.grow(self.model, task)
        self._tasks_grown += 1
        self._place()

    def grow_to(self, tasks: int, seed: int) -> None:
        for task in self.kind.tasks[self._tasks_grown : tasks]:
            reseed(seed, task.info.index, "grow")
            self.grow(task.info)

    def shard(self) -> None:
        shard(self.model.backbone, self.team, self.precision)

    def of_base_model(self, key: object, work: Callable[[], T]) -> T:
        """Scores of the model before any training, which are the same for every strategy."""
        # One process might find the entry while the others wait for it to take part.
        if self.team.size > 1 or not self.strategy.built_in:
            return work()
        return self.meter.cached((self._base_model(), self.kind.settings.micro_batch_size, key), work)

    def _base_model(self) -> tuple[str, ...]:
        return self.kind.name, self.kind.pretrained.record.fingerprint, self.precision

    def _place(self) -> None:
        (self.strategy if self.kind.settings.shard else self).to(self.device)
        if self.device.type == "cpu":
            use_fast_products(self.model.backbone.base_model)
        self.eval()

    def train_only(self, parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
        """Freezes every other weight and turns training mode on."""
        chosen = list(dict.fromkeys(parameters))
        self.requires_grad_(False).train()
        for weight in chosen:
            weight.requires_grad_(True)
        use_fast_dropout(self.model)
        if not self.kind.settings.dropout:
            for module in self.modules():
                if isinstance(module, nn.Dropout):
                    module.p = 0.0
                elif isinstance(getattr(module, "attention_dropout", None), float):
                    module.attention_dropout = 0.0  # type: ignore[assignment]
        return chosen

    def autocast(self) -> AbstractContextManager[object]:
        # Not accelerate's own: its precision is fixed for the life of a process, and so of a notebook.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def predict(self, inputs: Inputs, task_id: int | None, deferring: bool = True) -> Output:
        with self.autocast():
            # Until the first task a strategy has grown nothing, so the base model answers alone.
            if self._tasks_grown and self.strategy.defines_prediction:
                return self.strategy(self.model, inputs, task_id)
            return self.model.deferred(inputs, self._allows_sparse) if deferring else self.model(inputs)

    def loss(self, output: Output, batch: Batch, factor: float) -> Tensor:
        """`factor` times the weighted sum of the targets' losses."""
        with self.autocast():
            return self.kind.weighted_loss(output, batch, batch.weights * factor)

    def forward(
        self, batch: Batch, ctx: "Context", step_weight: float, step_rows: int, scale: float
    ) -> Tensor:
        """This micro-batch's share of its step's loss, so that the shares add up however the step is cut."""
        output = self.predict(batch.inputs, ctx.task.index)
        with self.autocast():
            penalty = self.strategy.penalty(self.model, output, ctx)
        return self.loss(output, batch, scale / step_weight) + penalty * (
            scale * len(batch.examples) / step_rows
        )
