"""Reads a number that may have been computed from sharded weights."""

from torch import Tensor
from torch.distributed.tensor import DTensor


def number(value: Tensor) -> float:
    """For a sum over a sharded weight, `item` alone would give only this process's part."""
    return (value.full_tensor() if isinstance(value, DTensor) else value).item()
