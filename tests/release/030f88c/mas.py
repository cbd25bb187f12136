import torch
from pydantic import Field
from torch.nn.utils import parameters_to_vector as flat

from clbench import Strategy, StrategySettings, Traits


class MasSettings(StrategySettings):
    strength: float = Field(1.0, ge=0, description="How hard important weights are held.")


class Mas(Strategy):
    """Holds each weight of the backbone as hard as earlier tasks' outputs depend on it."""

    Settings = MasSettings
    traits = Traits(kinds=("classification",))

    def penalty(self, model, output, ctx):
        if ctx.task.index == 0:
            return 0.0
        drift = flat(model.backbone.parameters()) - self.anchor
        return self.settings.strength * (self.importance * drift.square()).sum()

    def end_task(self, model, data, ctx):
        weights, sample = list(model.backbone.parameters()), data[:100]
        importance = getattr(self, "importance", 0)
        for batch in ctx.batches(sample, size=1):
            gradients = torch.autograd.grad(model(batch.inputs).logits.square().sum(), weights)
            importance = importance + flat(gradients).abs() / len(sample)
        self.register_buffer("importance", importance)  # Buffers are checkpointed, and count as stored.
        self.register_buffer("anchor", flat(weights).detach())
