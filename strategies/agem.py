"""Averaged gradient episodic memory (Chaudhry et al. 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clbench import Context, Model

from .parts.rehearsal import Rehearsal, RehearsalSettings, loss_shares


class Agem(Rehearsal):
    """Removes from each update whatever would raise the loss on stored examples."""

    full_name = "Averaged gradient episodic memory"
    family = "replay"
    version = 1
    Settings = RehearsalSettings

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {"copies": 2 if tasks > 1 else 0}

    def gradients(self, model: Model, ctx: Context) -> None:
        if not (rows := self.draw(ctx, "agem")):
            return
        weights = [weight for weight in ctx.trainable().values() if weight.grad is not None]
        reference = [torch.zeros_like(weight) for weight in weights]
        for loss in loss_shares(rows, ctx):
            torch._foreach_add_(reference, torch.autograd.grad(loss, weights, materialize_grads=True))
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        ctx.log("projected", project(gradients, reference))


def project(gradients: Sequence[Tensor], reference: Sequence[Tensor]) -> bool:
    """In place, and only if they point against each other. Returns whether they did."""

    def dot(one: Sequence[Tensor]) -> float:
        return sum(a.flatten().dot(b.flatten()).item() for a, b in zip(one, reference, strict=True))

    if (overlap := dot(gradients)) < 0:
        torch._foreach_add_(list(gradients), list(reference), alpha=-overlap / dot(reference))
    return overlap < 0
