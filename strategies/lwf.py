"""Learning without forgetting (Li and Hoiem 2016)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from clbench import Context, Model, Output, Strategy, StrategySettings, Traits


class LwfSettings(StrategySettings):
    strength: float = Field(1.0, ge=0, description="Weight of the divergence from the previous model.")
    temperature: float = Field(2.0, gt=0, description="Both models' logits are divided by this.")


class Lwf(Strategy):
    """Holds the model to its own earlier predictions on the new task's inputs."""

    full_name = "Learning without forgetting"
    family = "regularisation"
    version = 1
    Settings = LwfSettings
    settings: LwfSettings
    traits = Traits(uses_teacher=True)
    incompatible: ClassVar = dict.fromkeys(
        ("dlepm", "experts", "l2p", "lda"), "its teacher is the model alone, without the other's prediction"
    )

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"strength": (0.2, 20.0)}

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {"copies": 1, "logits": 6}

    def penalty(self, model: Model, output: Output, ctx: Context) -> Tensor | float:
        if ctx.task.classes and ctx.task.index == 0:
            return 0.0
        inputs, temperature = ctx.batch.inputs, self.settings.temperature
        old = (ctx.teacher()(inputs).logits.float() / temperature).log_softmax(1)
        new = (output.logits[:, : old.shape[1]].float() / temperature).log_softmax(1)  # The old classes.
        divergences = torch.nn.functional.kl_div(new, old, reduction="none", log_target=True).sum(1)
        by_row = divergences.split(1 if ctx.task.classes else inputs.predicted.sum(1).tolist())
        return self.settings.strength * torch.stack([row.mean() for row in by_row]).mean()
