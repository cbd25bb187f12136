"""Shortcuts at a language model's head: logits only where they are wanted, and a loss without them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from clbench.models.causal import CausalModel
from clbench.models.model import Inputs, Model, Output
from clbench.models.shortcuts.base import Shortcut
from clbench.models.shortcuts.cross_entropy import token_losses, weighted_loss
from clbench.models.shortcuts.unmodified import is_unmodified


class SelectedLogits(Shortcut):
    """The head is the costliest layer of a small model, so it skips padding and masked tokens."""

    name = "selected logits"

    def applies(self, model: Model) -> bool:
        return isinstance(model, CausalModel)

    def switch(self, model: Any, on: bool) -> None:
        model.selects_before_head = on


class FusedLoss(Shortcut):
    name = "fused loss"

    @torch.no_grad()
    def applies(self, model: Model) -> bool:
        """Compared exactly: soft-capping barely changes small logits, so a tolerance would miss it."""
        if not (isinstance(model, CausalModel) and model.selects_before_head and _is_linear(model.head)):
            return False
        output = model(model.sample_inputs([2]))
        return torch.equal(output.logits, model.head(output.features[None])[0].to(output.logits.device))

    def switch(self, model: Model, on: bool) -> None:
        model.defer_logits = _deferred if on else None


def _is_linear(head: nn.Module) -> bool:
    return type(head) is nn.Linear


def _deferred(model: Any, inputs: Inputs, sparse: bool) -> Output | None:
    head, table = model.head, model.backbone.get_input_embeddings()
    if not (_is_linear(head) and is_unmodified(model)):
        return None
    # With tied weights, the embedding's gradient is sparse and is added into the head's, which saves a second
    # full matrix. Autograd adds in place only if the full one arrives last, so its node is made first.
    table.sparse = sparse and table.weight is head.weight and table.weight.is_cpu
    matrix = _Identity.apply(head.weight)
    try:
        output = model.run(inputs, with_logits=False)
    finally:
        table.sparse = False
    return DeferredOutput(None, output.features, router_loss=output.router_loss, head=head, matrix=matrix)  # type: ignore[arg-type]


@dataclass(kw_only=True)
class DeferredOutput(Output):
    """Its logits are computed when first read. The loss never reads them, but a strategy's penalty may."""

    head: nn.Linear
    matrix: Tensor
    """The head's weight, through which the loss's gradient goes."""

    def __post_init__(self) -> None:
        if self.logits is None:
            del self.logits

    @cached_property  # type: ignore[misc]
    def logits(self) -> Tensor:  # type: ignore[override]
        # With a gradient if their own pass had one, even if they are first read under `no_grad`.
        with torch.set_grad_enabled(self.features.requires_grad or self.matrix.requires_grad):
            return self.head(self.features.float())

    def cross_entropy(self, targets: Tensor) -> Tensor:
        if "logits" in vars(self):
            return super().cross_entropy(targets)
        with torch.autocast(self.features.device.type, enabled=False):  # Scores come from an fp32 head.
            return token_losses(self.features.float(), self.head, targets)

    def weighted_cross_entropy(self, targets: Tensor, weights: Tensor) -> Tensor:
        if "logits" in vars(self) or not torch.is_grad_enabled():
            return super().weighted_cross_entropy(targets, weights)
        return weighted_loss(self.features, self.matrix, self.head.bias, targets, weights)


class _Identity(torch.autograd.Function):
    """Unlike a view, it hands back the very gradient that it was given, with no copy."""

    @staticmethod
    def forward(_: object, weight: Tensor) -> Tensor:
        return weight.detach()

    @staticmethod
    def backward(_: object, *gradient: Tensor) -> tuple[Tensor, ...]:
        return gradient
