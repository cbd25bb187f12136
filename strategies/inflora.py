"""Interference-free low-rank adaptation, InfLoRA (Liang and Li 2024)."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from clbench import Context, Examples, Model, Phase, TaskInfo

from .parts.lora_bank import LoraSettings
from .parts.lora_stack import LoraStack, stacked_rates


class InfloraSettings(LoraSettings):
    energy: float = Field(0.95, gt=0, le=1, description="Share of a task's inputs that later tasks avoid.")
    examples: int = Field(100, gt=0, description="Examples of each task whose inputs are measured.")


class Inflora(LoraStack):
    """Adds a LoRA adapter for each task, which reads only directions that earlier tasks did not use."""

    full_name = "Interference-free LoRA"
    family = "adapters"
    version = 2
    Settings = InfloraSettings
    settings: InfloraSettings

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        return {
            **super().defaults(kind, preset),
            **({"mask_classes": True} if kind == "classification" else {}),
        }

    def search(self, kind: str) -> Mapping[str, Any]:
        return stacked_rates(kind)

    @torch.no_grad()
    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        layers = self.bank.layers
        moments = [torch.zeros(2 * [layer.in_features], device=model.backbone.device) for layer in layers]
        chosen = ctx.rng("inflora").permutation(len(data))[: self.settings.examples]
        with ExitStack() as hooks:
            for layer, moment in zip(layers, moments, strict=True):
                hooks.enter_context(layer.register_forward_pre_hook(partial(_add_inputs, moment)))
            for batch in ctx.batches(data.select(chosen.tolist()), size=1):  # Alone, a row has no padding.
                ctx.predict(batch.inputs)
        for number, (layer, moment) in enumerate(zip(layers, moments, strict=True)):
            used = getattr(self, f"used{number}", moment[:0])
            free, needed = free_directions(moment, used, self.settings.energy)
            down = layer.lora_A[self.bank.names[-1]].weight.zero_()
            down[: len(free)] = free[: len(down)] / 3**0.5  # As long as a row of LoRA's random matrix.
            self.register_buffer(f"used{number}", torch.cat([used, free[:needed]]))

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        up = [layer.lora_B[self.bank.names[-1]].weight for layer in self.bank.layers]
        return [Phase([*up, *(model.head.parameters() if task.classes else ())])]


def _add_inputs(moment: Tensor, _: Any, arguments: tuple[Tensor, ...]) -> None:
    rows = arguments[0].flatten(0, -2).float()
    moment.addmm_(rows.T, rows)


def free_directions(moment: Tensor, used: Tensor, energy: float) -> tuple[Tensor, int]:
    """Rows at right angles to `used`, the strongest first; and how many more it takes to hold `energy`."""
    outside = torch.linalg.qr(used.T, mode="complete").Q[:, len(used) :]
    strengths, directions = torch.linalg.eigh(outside.T @ moment @ outside)
    left_out = strengths.cumsum(0) <= (1 - energy) * moment.trace()
    return (outside @ directions).T.flip(0), int((~left_out).sum())
