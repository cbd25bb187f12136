"""Our model and our optimiser's rules, in the form that Avalanche's training template takes."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn

from clbench.config.settings import RunSettings
from clbench.models.model import Model
from clbench.runs.avalanche.datasets import inputs_of
from clbench.training.optimizer import clip_gradients, lr_factor


class Logits(nn.Module):
    """Maps x to logits. It refers to the model and nothing else of the run, because LwF copies it."""

    def __init__(self, model: Model, bf16: bool, later_classes: Iterable[int]) -> None:
        """`later_classes` counts each later task's classes, which get placeholder layers until then."""
        super().__init__()
        self.model = model
        self.later = nn.ModuleList(nn.Linear(model.width, classes) for classes in later_classes if classes)
        self._layers = len([*model.head.children(), *self.later])
        self._bf16 = bf16

    def transfer_placeholder(self) -> None:
        """Once the head has grown, moves the next placeholder's trained weights into its new layer."""
        head = list(self.model.head.children())
        if self.later and len(head) + len(self.later) > self._layers:
            head[-1].load_state_dict(self.later.pop(0).state_dict())

    def forward(self, x: Tensor) -> Tensor:
        has_segments = getattr(self.model.text_config, "type_vocab_size", 0) > 1
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._bf16):
            output = self.model(inputs_of(x, has_segments))
            return torch.cat([output.logits, *(layer(output.features) for layer in self.later)], 1).float()


class StepPlugin(SupervisedPlugin):
    """Applies clbench's schedule and clipping to Avalanche's steps, and records them."""

    def __init__(self, settings: RunSettings) -> None:
        super().__init__()
        self._settings = settings

    def before_training_exp(self, strategy: Any, **_: Any) -> None:
        self.losses: list[float] = []
        self.rows = 0

    def before_update(self, strategy: Any, **_: Any) -> None:
        step, steps = len(self.losses), strategy.train_epochs * len(strategy.dataloader)
        for group in strategy.optimizer.param_groups:
            group["lr"] = self._settings.lr * lr_factor(step, steps, self._settings)
        norm = clip_gradients(list(strategy.model.parameters()), self._settings)
        if not (strategy.loss.isfinite() and math.isfinite(norm)):
            raise FloatingPointError(f"the loss or its gradient is not finite at step {step + 1} of a task")
        self.losses.append(round(strategy.loss.item(), 6))
        self.rows += len(strategy.mb_y)
