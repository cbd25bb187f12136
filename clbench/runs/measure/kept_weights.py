"""The weights to which a training returns once it has exceeded its budget."""

from typing import Any

import torch


class KeptWeights:
    """A copy of the weights that train. It is in the processor's memory, so it takes none of a GPU's."""

    def __init__(self, model: Any, optimizer: Any, step: int) -> None:
        # A weight that is frozen now trains later only if the optimiser has it.
        optimised = {weight for group in optimizer.param_groups for weight in group["params"]}
        self._copies = {
            weight: weight.detach().to("cpu", copy=True)
            for weight in model.parameters()
            if (weight.requires_grad or weight in optimised) and not weight.is_meta
        }
        self.step = step

    @torch.no_grad()
    def update(self, step: int) -> None:
        for weight, copy in self._copies.items():
            copy.copy_(weight)
        self.step = step

    @torch.no_grad()
    def restore(self) -> None:
        for weight, copy in self._copies.items():
            weight.copy_(copy)
