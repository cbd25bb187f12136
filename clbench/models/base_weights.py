"""Tells which weights are still those of the base model, so that nothing needs to store them again."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from xxhash import xxh3_128_digest

from clbench.models.frozen import Frozen, is_as_saved, plain


class BaseWeights:
    def __init__(self, weights: Iterable[Tensor] = ()) -> None:
        """Takes note of `weights`, which have just been loaded."""
        self._marks = {weight: _mark(weight) for weight in weights}

    def forget(self, weights: Iterable[Tensor]) -> None:
        """These count as changed from now on, even if training leaves one as it is."""
        for weight in weights:
            self._marks.pop(weight, None)

    def unchanged(self, module: nn.Module) -> list[str]:
        """Their names in `module`. Their values are compared, because a hook may write to a frozen weight."""
        marks = self._marks
        return [name for name, w in module.named_parameters() if w in marks and _mark(w) == marks[w]]


def _mark(weight: Tensor) -> object:
    if isinstance(weight, Frozen) and is_as_saved(weight):
        return weight.origin
    values = plain(weight.to_local() if isinstance(weight, DTensor) else weight)
    return xxh3_128_digest(values.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
