"""Sums over weights that may be sharded."""

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

_DOT_LENGTH = 2**20  # A longer dot product would lose the last digits of fp32.


def number(value: Tensor) -> float:
    """For a sum over a sharded weight, `item` alone would give only this process's part."""
    return (value.full_tensor() if isinstance(value, DTensor) else value).item()


def inner(left: Tensor, right: Tensor) -> Tensor:
    """The sum of the products. A dot product needs no third tensor, but a sharded one cannot be flattened."""
    if isinstance(left, DTensor):
        return (left * right).sum()
    pieces = zip(left.flatten().split(_DOT_LENGTH), right.flatten().split(_DOT_LENGTH), strict=True)
    return torch.stack([one.dot(other) for one, other in pieces]).sum()
