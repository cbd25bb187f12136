"""A linear head and its cross-entropy in one step, which never holds the logits of more than a few rows."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from clbench.models.shortcuts.products import product, put_product

MOST_ROWS = 512
CPU_TILE_WIDTH = 1024
"""The logits of this much of the vocabulary stay in a processor's cache from one pass to the next."""


def token_losses(features: Tensor, head: nn.Linear, targets: Tensor) -> Tensor:
    """Each target's loss, without gradient. A target is a token, or a row of tokens that weigh the same."""
    chunks = _chunks(len(features))
    return torch.cat([_Softmax(features[at], head.weight, head.bias, targets[at]).losses for at in chunks])


def weighted_loss(
    features: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, weights: Tensor
) -> Tensor:
    """Σ weight · loss."""
    return _WeightedLoss.apply(features, matrix, bias, targets, weights)


class _WeightedLoss(torch.autograd.Function):
    """Works out the gradients along with the loss, so that no logits are kept for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, weights: Tensor
    ) -> Tensor:
        total = weights.new_zeros(())
        to_features = torch.zeros_like(features, dtype=torch.float32)
        to_matrix = torch.empty_like(matrix) if ctx.needs_input_grad[1] else None
        to_bias = matrix.new_zeros(len(matrix)) if ctx.needs_input_grad[2] else None
        for rows in _chunks(len(features)):
            inputs = features[rows]
            softmax = _Softmax(inputs, matrix, bias, targets[rows], keep=True)
            total += (softmax.losses * weights[rows]).sum()
            for tile, grads, factors in softmax.gradients(weights[rows]):
                # The factors go on the narrow side of each product, which saves a pass over the tile.
                to_features[rows].addcmul_(product(grads, matrix[tile]), factors)
                if to_matrix is not None:
                    put_product(to_matrix[tile], grads.T, inputs * factors, add=rows.start > 0)
                if to_bias is not None:
                    to_bias[tile] += factors[:, 0] @ grads
            del softmax, grads  # Or two chunks' logits would be held at once.
        ctx.gradients = to_features, to_matrix, to_bias
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gradients, unscaled = ctx.gradients, bool(grad == 1)
        del ctx.gradients  # With no other owner, autograd takes them over instead of copying them.
        return *(g if g is None or unscaled else g * grad for g in gradients), None, None


class _Softmax:
    """Of some rows' logits, which are made a tile of the vocabulary at a time."""

    def __init__(
        self, inputs: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, keep: bool = False
    ) -> None:
        width = CPU_TILE_WIDTH if matrix.is_cpu else len(matrix)
        self._tiles = [slice(start, start + width) for start in range(0, len(matrix), width)]
        self._exps: list[Tensor] = []
        # For each tile, row and target: whether the target is in the tile, and its column there or else 0.
        starts = torch.arange(0, len(matrix), width, device=targets.device)
        offsets = targets.view(len(targets), -1) - starts[:, None, None]
        self._inside = (offsets >= 0) & (offsets < width)
        self._columns = offsets * self._inside
        right, maxima, sums = [], [], []
        for tile, columns in zip(self._tiles, self._columns, strict=True):
            logits = product(inputs, matrix[tile].T, None if bias is None else bias[tile]).float()
            right.append(logits.gather(1, columns))
            maxima.append(logits.amax(1, keepdim=True))
            sums.append(logits.sub_(maxima[-1]).exp_().sum(1, keepdim=True))  # While it is in the cache.
            if keep:
                self._exps.append(logits)
        self._maxima = torch.stack(maxima)
        self._log_sum = (self._maxima + torch.stack(sums).log()).logsumexp(0)
        self.losses = self._log_sum[:, 0] - (torch.stack(right) * self._inside).sum(0).mean(1)

    def gradients(self, weights: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Each tile, and its logits' gradient as a matrix times a factor for each row."""
        # It is a logit's probability, less 1 at the target. The floor keeps the division finite.
        scales = (self._maxima - self._log_sum).exp().clamp(min=1e-15)
        ones, factors = self._inside / (scales * self._inside.shape[2]), scales * weights[:, None]
        for number, tile in enumerate(self._tiles):
            grads = self._exps[number].scatter_add_(1, self._columns[number], -ones[number])
            yield tile, grads, factors[number]


def _chunks(rows: int) -> list[slice]:
    size = math.ceil(rows / math.ceil(rows / MOST_ROWS))
    return [slice(start, start + size) for start in range(0, rows, size)]
