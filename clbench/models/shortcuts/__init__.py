"""Faster ways to the same numbers. Each is compared with the plain path on the model at hand before use."""

from contextlib import suppress

import torch
from torch import Tensor

from clbench.models.causal import CausalModel
from clbench.models.model import Model
from clbench.models.shortcuts.base import Shortcut
from clbench.models.shortcuts.dropout import FastDropout
from clbench.models.shortcuts.fused_loss import FusedLoss, SelectedLogits
from clbench.models.shortcuts.gelu import FusedGelu
from clbench.models.shortcuts.packing import Packing
from clbench.models.shortcuts.products import ConvolutionProducts

SHORTCUTS = (FusedGelu(), ConvolutionProducts(), Packing(), SelectedLogits(), FusedLoss())
"""Each is tried on top of those before it."""
_TRIAL_LENGTHS = (28, 21, 3)  # Uneven, and together enough for every shortcut to take its fast path.


def enable_shortcuts(model: Model, can_run: bool = True) -> list[Shortcut]:
    """Leaves on those with which `model`, in eval mode, gives what it gives without, and returns them.

    A model that cannot be run yet, because it is too large for one device, proves none that needs a pass.
    """
    enabled: list[Shortcut] = []
    plain = _trial_output(model) if can_run else None
    for shortcut in SHORTCUTS:
        if plain is not None and shortcut.applies(model):
            shortcut.switch(model, True)
            if _agrees(model, plain):
                enabled.append(shortcut)
            else:
                shortcut.switch(model, False)
    # Its draws differ from torch's by design, so it proves itself on their share and scale.
    return enabled + [dropout for dropout in [FastDropout()] if dropout.applies(model)]


def _agrees(model: Model, plain: Tensor) -> bool:
    with suppress(RuntimeError, TypeError, ValueError, IndexError):  # A model that it does not fit.
        found = _trial_output(model)
        return found.shape == plain.shape and bool((found - plain).abs().max() <= 1e-4 * plain.abs().max())
    return False


@torch.no_grad()
def _trial_output(model: Model) -> Tensor:
    """What the model gives one small padded batch: its features, and a language model's losses."""
    inputs = model.sample_inputs(_TRIAL_LENGTHS)
    if not isinstance(model, CausalModel):
        return model.embed(inputs)
    output = model.for_loss(inputs, sparse=False)
    losses = output.cross_entropy(inputs.input_ids[inputs.attention_mask.bool()])
    return torch.cat([output.features.flatten() / output.features.abs().max(), losses / losses.max()])
