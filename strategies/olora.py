"""O-LoRA (Wang et al. 2023). Not peft's `init_lora_weights="olora"`, which is another method."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field
from torch import Tensor

from clbench import Context, Model, Output, Traits

from .parts.lora_bank import LoraSettings
from .parts.lora_stack import LoraStack, stacked_rates


class OLoraSettings(LoraSettings):
    strength: float = Field(0.005, ge=0, description="λ in λ·Σ|A_old·A_newᵀ|.")


class OLora(LoraStack):
    """Adds a LoRA adapter for each task, and keeps it orthogonal to the earlier ones."""

    full_name = "Orthogonal LoRA"
    family = "adapters"
    version = 1
    Settings = OLoraSettings
    settings: OLoraSettings
    traits = Traits(grows=True, penalty_on_weights=True)

    def search(self, kind: str) -> Mapping[str, Any]:
        return stacked_rates(kind) | {"strength": (5e-4, 5.0)}

    def penalty(self, model: Model, output: Output, ctx: Context) -> Tensor | float:
        *earlier, new = self.bank.names
        overlaps = (
            (layer.lora_A[old].weight @ layer.lora_A[new].weight.T).abs().sum()
            for layer in self.bank.layers
            for old in earlier
        )
        return self.settings.strength * sum(overlaps)
