"""Model and strategy in one module, which computes the whole loss."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..examples import TaskInfo
from ..kinds import Kind
from ..model import Batch, Inputs, Output
from ..strategy.combination import Combination

if TYPE_CHECKING:
    from .context import Context


class Learner(nn.Module):
    def __init__(self, kind: Kind, strategy: Combination, device: torch.device, precision: str) -> None:
        super().__init__()
        self.kind = kind
        self.model = kind.model
        self.strategy = strategy
        self.device = device
        self.precision = precision
        if kind.settings.gradient_checkpointing:
            self.model.backbone.activation_checkpointing_enable({"use_reentrant": False})
            # Only the reentrant form needs this, and it would drag gradients through frozen blocks.
            self.model.backbone.disable_input_require_grads()
        self.to(device).eval()

    @property
    def task_id_use(self) -> str:
        return self.strategy.traits.task_id

    def grow(self, task: TaskInfo) -> None:
        self.kind.grow(task)
        self.strategy.grow(self.model, task)
        self.to(self.device).eval()

    def train_only(self, parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
        """Freezes every other weight and turns training mode on."""
        chosen = list(dict.fromkeys(parameters))
        self.requires_grad_(False).train()
        for weight in chosen:
            weight.requires_grad_(True)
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

    def predict(self, inputs: Inputs, task_id: int | None) -> Output:
        with self.autocast():
            return self.strategy(self.model, inputs, task_id)

    def weighted_loss(self, batch: Batch, task_id: int) -> tuple[Tensor, Output]:
        output = self.predict(batch.inputs, task_id)
        return (self.kind.losses(output, batch) * batch.weights).sum(), output

    def forward(self, batch: Batch, ctx: "Context", step_weight: float, step_rows: int) -> Tensor:
        """This micro-batch's share of its step's loss, so that the shares add up however the step is cut."""
        loss, output = self.weighted_loss(batch, ctx.task.index)
        with self.autocast():
            penalty = self.strategy.penalty(self.model, output, ctx)
        return loss / step_weight + penalty * (len(batch.examples) / step_rows)
