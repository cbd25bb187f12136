"""AdamW, its schedule, and clipping."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from clbench.config.settings import RunSettings
from clbench.models.quantization import bitsandbytes
from clbench.training.sharding import local

_BLOCK_SIZE = 256  # In bitsandbytes, this many 8-bit moments share a scale.
_DOT_LENGTH = 2**20  # Sums of squares stay exact to fp32's last digits in pieces of this size.


def new_optimizer(weights: Sequence[nn.Parameter], settings: RunSettings) -> torch.optim.Optimizer:
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    if settings.optimizer == "adamw8bit":
        return bitsandbytes("optimizer=adamw8bit").optim.AdamW8bit(groups, lr=settings.lr)
    return torch.optim.AdamW(groups, lr=settings.lr, fused=True)


def moments(state: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """The first and second moments in fp32, from what either optimiser keeps for one weight."""
    if "exp_avg" in state:
        return state["exp_avg"], state["exp_avg_sq"]
    if "absmax1" not in state:  # bitsandbytes leaves those of a small weight in fp32.
        return state["state1"], state["state2"]
    undo = bitsandbytes("optimizer=adamw8bit").functional.dequantize_blockwise
    first, second = (
        undo(state[f"state{n}"], absmax=state[f"absmax{n}"], code=state[f"qmap{n}"], blocksize=_BLOCK_SIZE)
        for n in (1, 2)
    )
    return first, second


def lr_factor(step: int, steps: int, settings: RunSettings) -> float:
    """Warm-up, then decay. It is never 0, which in a short phase would waste a good part of the data."""
    warmup = math.ceil(round(settings.warmup * steps, 9))
    if step < warmup:
        return (step + 1) / warmup
    peak = max(warmup - 1, 0)
    progress = (step - peak) / (steps - peak)
    decays = {"cosine": (1 + math.cos(math.pi * progress)) / 2, "linear": 1 - progress, "constant": 1.0}
    return decays[settings.schedule]


@torch.no_grad()
def clip_gradients(weights: Sequence[nn.Parameter], settings: RunSettings) -> float:
    """Does what `clip_grad_norm_` does, and returns the norm. On CPU, dot products are far faster."""
    gradients = [local(weight.grad) for weight in weights if weight.grad is not None]
    pieces = [piece for gradient in gradients for piece in gradient.reshape(-1).split(_DOT_LENGTH)]
    if not pieces:
        return 0.0
    if pieces[0].is_cpu and settings.shortcuts:
        squares = torch.stack([piece.dot(piece) for piece in pieces]).sum()
    else:
        squares = nn.utils.get_total_norm(gradients).square()
    if settings.shard:
        torch.distributed.all_reduce(squares)
    norm = squares.sqrt().item()
    if 0 < settings.max_grad_norm < norm + 1e-6:
        for gradient in gradients:
            gradient.mul_(settings.max_grad_norm / (norm + 1e-6))
    return norm
