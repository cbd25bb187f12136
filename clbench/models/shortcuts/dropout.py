"""Dropout from 16 random bits for each element. On CPU, torch's own draw takes many times as long."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from clbench.models.model import Model
from clbench.models.shortcuts.base import Shortcut, swap_classes

_LEVELS = 2**16


def dropout(values: Tensor, probability: float) -> Tensor:
    """The probability is rounded to 1/65,536. The scale follows the rounded one, so the mean is exact."""
    dropped = round(probability * _LEVELS)
    if not values.is_cpu or not 0 < dropped < _LEVELS:
        return nn.functional.dropout(values, probability)
    # Seeded from torch's generator, which resuming and gradient checkpointing know how to put back.
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = source.random_raw(math.ceil(values.numel() / 4)).view(np.uint16)[: values.numel()]
    factors = np.multiply(bits >= dropped, np.float32(_LEVELS / (_LEVELS - dropped)))
    return values * torch.from_numpy(factors).view(values.shape).to(values.dtype)


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values


class FastDropout(Shortcut):
    name = "fast dropout"

    def applies(self, model: Model) -> bool:
        with torch.random.fork_rng([]):
            kept = dropout(torch.ones(2**16), 0.25)
        return (
            model.backbone.device.type == "cpu"
            and math.isclose(kept.max(), 4 / 3, rel_tol=1e-6)
            and abs(kept.mean().item() - 1) < 0.02
        )

    def switch(self, model: Model, on: bool) -> None:
        swap_classes(model.modules(), {nn.Dropout: Dropout}, on)
