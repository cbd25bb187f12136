"""The momentum-filtered optimiser, MoFO (Chen et al. 2024)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from clbench import Context, Model, Strategy, StrategySettings

from .parts.order import kth_smallest


class MofoSettings(StrategySettings):
    share: float = Field(0.15, gt=0, le=1, description="The share of each tensor that a step may change.")


class Mofo(Strategy):
    """At each step, changes only the few weights that have the largest momentum."""

    full_name = "Momentum-filtered optimiser"
    family = "regularisation"
    version = 1
    Settings = MofoSettings
    settings: MofoSettings
    _before: dict[str, Tensor]
    """Lives for one step, so no checkpoint needs it."""

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"share": (0.03, 0.5)}

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {"copies": 1}

    def gradients(self, model: Model, ctx: Context) -> None:
        self._before = {name: weight.detach().clone() for name, weight in ctx.trainable().items()}

    @torch.no_grad()
    def after_step(self, model: Model, ctx: Context) -> None:
        weights = ctx.trainable()
        for name, (momentum, _) in ctx.moments().items():
            size = momentum.abs()
            if still := size.numel() - math.ceil(self.settings.share * size.numel()):
                # With shares of 0 and 1, `lerp_` is exact, and several times as fast as `where`.
                weights[name].lerp_(self._before[name], size.le_(kth_smallest(size, still)))
        self._before = {}
