"""MagMax (Marczak et al. 2024)."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from clbench import Context, Model, Strategy, StrategySettings

from .parts.weights import Weights, current


class MagmaxSettings(StrategySettings):
    scale: float = Field(0.5, gt=0, description="The merged change is multiplied by this.")


class Magmax(Strategy):
    """Trains plainly, and then gives each weight the largest change that any task made to it."""

    full_name = "Maximum magnitude merging"
    family = "merging"
    version = 1
    Settings = MagmaxSettings
    settings: MagmaxSettings

    def __init__(self, settings: MagmaxSettings | None = None) -> None:
        super().__init__(settings)
        self.base, self.largest = Weights(), Weights()

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"scale": (0.25, 1.0)}

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {"copies": min(tasks, 2)}

    def gradients(self, model: Model, ctx: Context) -> None:
        self.base.keep_new(ctx.trainable())

    @torch.no_grad()
    def consolidate(self, model: Model, ctx: Context) -> tuple[Mapping[str, Tensor], bool]:
        weights, base, earlier = current(model, ctx), self.base.by_name(), self.largest.by_name()
        for name in filter(weights.__contains__, base):
            change = weights[name] - base[name]
            best = earlier.get(name, change)
            self.largest.put(name, change.where(change.abs() >= best.abs(), best))
        changes = self.largest.by_name().items()
        return {name: base[name] + self.settings.scale * change for name, change in changes}, False
