"""Faster ways to the same numbers. Each is compared with the plain path on the loaded model before use."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from clbench.models.causal import CausalModel
from clbench.models.chat import ChatModel
from clbench.models.model import Inputs, Model
from clbench.models.shortcuts.base import Shortcut
from clbench.models.shortcuts.dropout import FastDropout
from clbench.models.shortcuts.fast_answers import FastAnswers
from clbench.models.shortcuts.fused_loss import FusedLoss, SelectedLogits
from clbench.models.shortcuts.packing import Packing
from clbench.models.shortcuts.products import ConvolutionProducts
from clbench.models.shortcuts.shared_opening import SharedOpening

SHORTCUTS = (
    ConvolutionProducts(),
    Packing(),
    SelectedLogits(),
    FusedLoss(),
    SharedOpening(),
    FastAnswers(),
)
"""Each is tried on top of those before it."""
_ANSWER_LENGTH = 3
_TRIAL_LENGTHS = (28, 21, 3)  # Uneven, and together enough for every shortcut to take its fast path.


def enable_shortcuts(model: Model, sharded: bool = False) -> list[Shortcut]:
    """Leaves on those with which `model`, in eval mode, gives what it gives without, and returns them.

    A model that is to be sharded is large, and its weights are whole only in its own pass. So it gets only
    the shortcuts that leave that pass in charge, after a shorter trial.
    """
    inputs = model.sample_inputs([3, 2] if sharded else _TRIAL_LENGTHS)
    enabled = _enable(model, [SelectedLogits()] if sharded else SHORTCUTS, partial(_trial, model, inputs))
    # Fast dropout draws other masks than torch, so it has no trial and checks its own rate and scaling.
    if (dropout := FastDropout()).applies(model):
        enabled.append(dropout)
    return enabled


@torch.no_grad()
def enable_head_shortcuts(model: Model) -> list[Shortcut]:
    """For scoring a backbone that is someone else's. These shortcuts and their trial leave no trace in it."""
    inputs = model.sample_inputs(_TRIAL_LENGTHS)

    def losses() -> list[Tensor]:
        return [model.for_loss(inputs, sparse=False).cross_entropy(inputs.input_ids[inputs.predicted])]

    return _enable(model, [SelectedLogits(), FusedLoss()], losses)


def _enable(model: Model, shortcuts: Iterable[Shortcut], trial: Callable[[], list[Tensor]]) -> list[Shortcut]:
    plain, enabled = trial(), []
    for shortcut in shortcuts:
        if shortcut.applies(model):
            shortcut.switch(model, True)
            if _agrees(model, trial, plain):
                enabled.append(shortcut)
            else:
                shortcut.switch(model, False)
    return enabled


def _agrees(model: Model, trial: Callable[[], list[Tensor]], plain: list[Tensor]) -> bool:
    def close(a: Tensor, b: Tensor) -> bool:
        tolerance = max(1e-4, 2 * torch.finfo(model.backbone.dtype).eps) if b.is_floating_point() else 0
        return a.shape == b.shape and bool((a - b).abs().max() <= tolerance * b.abs().max())

    # A shortcut that raises one of these errors does not fit the model.
    with suppress(RuntimeError, TypeError, ValueError, IndexError, AttributeError):
        return all(close(a, b) for a, b in zip(trial(), plain, strict=True))
    return False


def _trial(model: Model, inputs: Inputs) -> list[Tensor]:
    """The batch's features; a language model's scores, training loss, a gradient and any answers too."""
    if not isinstance(model, CausalModel):
        with torch.no_grad():
            return [model.embed(inputs)]
    # Only a late norm or bias gets a gradient, so that the backward pass is short.
    flags = {weight: weight.requires_grad for weight in model.parameters()}
    late = min(reversed(list(model.backbone.base_model.parameters())), key=lambda weight: weight.ndim)
    model.requires_grad_(False)
    late.requires_grad_(True)
    try:
        with torch.enable_grad():
            output, targets = (
                model.for_loss(inputs, sparse=False),
                inputs.input_ids[inputs.predicted],
            )
            loss = output.weighted_cross_entropy(
                targets, torch.linspace(1, 2, len(targets), device=targets.device)
            )
            (gradient,) = torch.autograd.grad(loss, late, materialize_grads=True)
    finally:
        for weight, flag in flags.items():
            weight.requires_grad_(flag)
    with torch.no_grad():
        found = [output.features.detach(), output.cross_entropy(targets), loss.detach(), gradient]
    if isinstance(model, ChatModel) and FastAnswers().applies(model):
        found += map(torch.tensor, _answers(model, inputs))
    return found


def _answers(model: ChatModel, inputs: Inputs) -> list[list[int]]:
    if model.fast_answers and (answered := model.fast_answers(model, inputs, _ANSWER_LENGTH)):
        return answered[1]
    assert inputs.prompt_lengths is not None
    rows = zip(inputs.input_ids.tolist(), inputs.prompt_lengths.tolist(), strict=True)
    return model.answers([row[:length] for row, length in rows], _ANSWER_LENGTH)
