"""Turns a model's dropout off, while it stays in training mode for gradient checkpointing."""

import re

from torch import nn

_PROBABILITY = re.compile("drop|jitter")


def disable_dropout(root: nn.Module) -> None:
    """Many of transformers' layers keep a probability of their own, or read it from their configuration."""
    for module in root.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.p = 0.0
        elif type(module).__module__.startswith("transformers."):
            config = getattr(module, "config", None)
            for owner in (vars(module), getattr(config, "__dict__", {})):
                owner |= {k: 0.0 for k, v in owner.items() if isinstance(v, float) and _PROBABILITY.search(k)}
