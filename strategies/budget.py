"""A forgetting budget for any way of training."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from clbench import Context, Model, Strategy, StrategySettings, Traits

from .parts.scaling import Share, within_budget
from .parts.weights import Weights


class BudgetSettings(StrategySettings):
    rise: Share = Field(0.03, gt=0, description="How far any general text's perplexity may rise: 0.03 or 3%.")


class Budget(Strategy):
    """After each task, moves the weights back towards the base model until forgetting is within a limit."""

    full_name = "Forgetting budget"
    family = "merging"
    version = 2
    Settings = BudgetSettings
    settings: BudgetSettings
    traits = Traits(kinds=("language_modelling", "generation"), steers_by_probes=True)
    incompatible: ClassVar = {"classification": "it has no general text to hold"}

    def __init__(self, settings: BudgetSettings | None = None) -> None:
        super().__init__(settings)
        self.base = Weights()

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {"copies": 1}

    def gradients(self, model: Model, ctx: Context) -> None:
        self.base.keep_new(ctx.trainable())

    def consolidate(self, model: Model, ctx: Context) -> tuple[Mapping[str, Tensor], bool]:
        return within_budget(self.base, model, ctx, self.settings.rise), False
