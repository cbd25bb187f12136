"""Weights that stand in for a learner's own, for a while."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from clbench.config.errors import UserError


@torch.no_grad()
def replace_weights(learner: nn.Module, weights: Mapping[str, Tensor], keep: bool) -> dict[str, Tensor]:
    """Copies `weights` into `learner`, and with `keep` returns the values that they replaced.

    They are named as in `ctx.trainable()`, or as in the model.
    """
    own, seen = learner.state_dict(keep_vars=True), set()
    replaced: dict[str, Tensor] = {}
    for given, value in weights.items():
        name = given if given in own else f"model.{given}"
        if not isinstance(weight := own.get(name), Tensor) or weight.shape != value.shape:
            raise UserError(
                f"A strategy gave a weight '{given}' of shape {tuple(value.shape)}, which the model does not "
                "have. Name weights as ctx.trainable() or model.named_parameters() does."
            )
        if id(weight) not in seen:  # A tied weight has several names.
            seen.add(id(weight))
            if keep:
                replaced[name] = weight.detach().clone()
            weight.copy_(value)
    return replaced


@contextmanager
def standing_in(learner: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    replaced = replace_weights(learner, weights, keep=True)
    try:
        yield
    finally:
        replace_weights(learner, replaced, keep=False)


class SetAside(nn.Module):
    """The trained weights, while consolidated ones are scored. As buffers, they are checkpointed."""

    def keep(self, weights: Mapping[str, Tensor]) -> None:
        """Of several values for one weight, the first stays."""
        for name, value in weights.items():
            self._buffers.setdefault(name.replace(".", "/"), value)  # A buffer's name may hold no dot.

    def take(self) -> dict[str, Tensor]:
        weights = {name.replace("/", "."): value for name, value in self.named_buffers()}
        self._buffers.clear()
        return weights
