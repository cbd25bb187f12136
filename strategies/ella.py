"""ELLA (Das Biswas et al. 2026), built from summaries of the paper."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field
from torch import Tensor

from clbench import Context, Examples, Model, Output, Traits

from .parts.lora_bank import LoraSettings
from .parts.lora_stack import LoraStack, stacked_rates


class EllaSettings(LoraSettings):
    strength: float = Field(1e2, ge=0, description="λ in λ·Σ‖ΔW ⊙ W_past‖².")


class Ella(LoraStack):
    """Adds a LoRA adapter for each task, and keeps it off the weights that earlier ones changed most."""

    full_name = "Efficient lifelong learning for adapters"
    family = "adapters"
    version = 1
    Settings = EllaSettings
    settings: EllaSettings
    traits = Traits(grows=True, penalty_on_weights=True)

    def search(self, kind: str) -> Mapping[str, Any]:
        return stacked_rates(kind) | {"strength": (1.0, 1e6)}

    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        earlier = self.bank.names[:-1]
        # Follows from the frozen adapters, so it is neither checkpointed nor counted as stored.
        self._past = [
            sum(layer.get_delta_weight(name).detach() for name in earlier) for layer in self.bank.layers
        ]

    def penalty(self, model: Model, output: Output, ctx: Context) -> Tensor | float:
        if ctx.task.index == 0:
            return 0.0
        updates = (layer.get_delta_weight(self.bank.names[-1]) for layer in self.bank.layers)
        clashes = ((update * past).square().sum() for update, past in zip(updates, self._past, strict=True))
        return self.settings.strength * sum(clashes)
