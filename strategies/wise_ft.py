"""Weight-space ensembling, WiSE-FT (Wortsman et al. 2022), after each task."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field
from torch import Tensor

from clbench import Context, Model, Strategy, StrategySettings

from .parts.weights import Weights, current


class WiseFtSettings(StrategySettings):
    alpha: float = Field(0.5, gt=0, le=1, description="The share of each task's change that is kept.")


class WiseFt(Strategy):
    """Trains plainly, and then goes part of the way back to the weights from before the task."""

    full_name = "Weight-space ensembling"
    family = "merging"
    version = 1
    Settings = WiseFtSettings
    settings: WiseFtSettings

    def __init__(self, settings: WiseFtSettings | None = None) -> None:
        super().__init__(settings)
        self.start = Weights()

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"alpha": (0.2, 0.9)}

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {"copies": 1}

    def gradients(self, model: Model, ctx: Context) -> None:
        self.start.keep_new(ctx.trainable())

    def consolidate(self, model: Model, ctx: Context) -> tuple[Mapping[str, Tensor], bool]:
        merged = self.start.towards(current(model, ctx), self.settings.alpha)
        self.start.clear()
        return merged, True
