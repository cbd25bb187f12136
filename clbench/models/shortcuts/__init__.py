"""Faster ways to the same numbers. Each is compared with the plain path on the loaded model before use."""

from collections.abc import Iterable

import torch

from clbench.models.model import Model
from clbench.models.shortcuts.base import Shortcut
from clbench.models.shortcuts.dropout import FastDropout
from clbench.models.shortcuts.fast_answers import FastAnswers
from clbench.models.shortcuts.fused_loss import FusedLoss, SelectedLogits
from clbench.models.shortcuts.packing import Packing
from clbench.models.shortcuts.products import ConvolutionProducts
from clbench.models.shortcuts.shared_opening import SharedOpening
from clbench.models.shortcuts.trial import Trial, all_numbers, scores

SHORTCUTS = (
    ConvolutionProducts(),
    Packing(),
    SelectedLogits(),
    FusedLoss(),
    SharedOpening(),
    FastAnswers(),
)
"""Each is tried on top of those before it."""
_TRIAL_LENGTHS = (28, 21, 3)  # Uneven, and together enough for every shortcut to take its fast path.


def enable_shortcuts(model: Model, sharded: bool = False, precision: str = "fp32") -> list[Shortcut]:
    """Leaves on those with which `model`, in eval mode, gives what it gives without, and returns them.

    They are tried in fp32, and also in the `precision` that the run will use.
    A model that is to be sharded is large, and its weights are whole only in its own pass. So it gets only
    the shortcuts that leave that pass in charge, after a shorter trial.
    """
    inputs = model.sample_inputs([3, 2] if sharded else _TRIAL_LENGTHS)
    trial = Trial(model, inputs, all_numbers, precision)
    enabled = _enable(model, [SelectedLogits()] if sharded else SHORTCUTS, trial)
    # Fast dropout draws other masks than torch, so it has no trial and checks its own rate and scaling.
    if (dropout := FastDropout()).applies(model):
        enabled.append(dropout)
    return enabled


@torch.no_grad()
def enable_head_shortcuts(model: Model, precision: str = "fp32") -> list[Shortcut]:
    """For scoring a backbone that is someone else's. These shortcuts and their trial leave no trace in it."""
    trial = Trial(model, model.sample_inputs(_TRIAL_LENGTHS), scores, precision)
    return _enable(model, [SelectedLogits(), FusedLoss()], trial)


def _enable(model: Model, shortcuts: Iterable[Shortcut], trial: Trial) -> list[Shortcut]:
    enabled = []
    for shortcut in shortcuts:
        if shortcut.applies(model):
            shortcut.switch(model, True)
            if trial.passes():
                enabled.append(shortcut)
            else:
                shortcut.switch(model, False)
    return enabled
