"""AdapterFusion (Pfeiffer et al. 2021)."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from clbench import Inputs, Model, Output, Phase, Strategy, StrategySettings, TaskInfo, Traits

from .parts.blocks import blocks_of, text_model


class AdapterFusionSettings(StrategySettings):
    reduction: int = Field(16, gt=0, description="How many times narrower than the model an adapter is.")
    fusion: Literal["shared", "per_task"] = Field(
        "shared", description="`per_task` needs the task's identity."
    )
    fusion_lr_scale: float = Field(
        0.05, gt=0, description="The fusion phase's learning rate, as a share of lr."
    )


class Bottleneck(nn.Module):
    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        self.down = nn.Linear(width, max(width // reduction, 1))
        self.up = nn.Linear(self.down.out_features, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, states: Tensor) -> Tensor:
        return states + self.up(self.down(states).relu())


class Fusion(nn.Module):
    """Each token attends over the adapters' outputs, with no 1/√d."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Parameter(torch.randn(width, width) * 0.02)
        self.value = nn.Parameter(torch.eye(width))

    def forward(self, states: Tensor, adapted: Tensor) -> Tensor:
        """`adapted` is [..., adapters, width]. Key and value are applied once, not once per adapter."""
        scores = (adapted * (self.query(states) @ self.key).unsqueeze(-2)).sum(-1, keepdim=True)
        return (scores.softmax(-2) * adapted).sum(-2) @ self.value.T


class AdapterFusion(Strategy):
    """Trains a small adapter for each task, and then learns how to mix the adapters in each layer."""

    full_name = "AdapterFusion"
    family = "adapters"
    version = 1
    Settings = AdapterFusionSettings
    settings: AdapterFusionSettings
    traits = Traits(kinds=("classification",), grows=True)

    def __init__(self, settings: AdapterFusionSettings | None = None) -> None:
        super().__init__(settings)
        self._per_task = self.settings.fusion == "per_task"
        self.traits = replace(self.traits, task_id="required" if self._per_task else "ignored")
        self.adapters: Any = nn.ModuleList()  # By task, then by layer; fusions likewise.
        self.fusions: Any = nn.ModuleList()
        self._fusing = True
        self._task = 0

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        quick = {"lr": 3e-3, "micro_batch_size": 8}  # Its batches are padded, and smaller ones waste less.
        return {"mask_classes": self._per_task} | (quick if preset == "quick" else {})

    def accept(self, model: Model, settings: Any) -> None:
        blocks_of(model)

    def grow(self, model: Model, task: TaskInfo) -> None:
        blocks, width = blocks_of(model), text_model(model).config.hidden_size
        self.adapters.append(nn.ModuleList(Bottleneck(width, self.settings.reduction) for _ in blocks))
        if task.index == 0 or self._per_task:
            self.fusions.append(nn.ModuleList(Fusion(width) for _ in blocks))
        if task.index == 0:
            for layer, block in enumerate(blocks):
                block.register_forward_hook(partial(self._adapt, layer))

    def phases(self, model: Model, task: TaskInfo) -> Iterator[Phase]:
        self._fusing = False
        yield Phase([*self.adapters[-1].parameters(), *model.head.parameters()], "adapter")
        self._fusing = True
        weights = [*self.fusions[-1].parameters(), *model.head.parameters()]
        yield Phase(weights, "fusion", lr_scale=self.settings.fusion_lr_scale)

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        self._task = task_id if self._per_task and task_id is not None else len(self.adapters) - 1
        return model(inputs)

    def _adapt(self, layer: int, _block: nn.Module, _input: Any, output: Any) -> Any:
        states = output[0] if isinstance(output, tuple) else output
        if self._fusing:
            adapted = torch.stack([adapter[layer](states) for adapter in self.adapters[: self._task + 1]], -2)
            states = self.fusions[self._task if self._per_task else 0][layer](states, adapted)
        else:
            states = self.adapters[-1][layer](states)
        return (states, *output[1:]) if isinstance(output, tuple) else states
