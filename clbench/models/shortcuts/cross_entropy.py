"""A linear head and its cross-entropy in one step, which never holds the logits of more than a few rows."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from clbench.models.shortcuts.products import product

MOST_ROWS = 512
CPU_TILE_WIDTH = 2048
"""On CPU, products with this much of the vocabulary run half again as fast as one with all of it."""


def token_losses(features: Tensor, head: nn.Linear, targets: Tensor) -> Tensor:
    """Each target's loss, without gradient. A target is a token, or a row of tokens that weigh the same."""
    losses = []
    for rows in _chunks(len(features)):
        log_sums, right_logits = [], []
        for tile in _tiles(head.weight):
            logits = _logits(features[rows], head.weight, head.bias, tile)
            log_sums.append(logits.logsumexp(1))
            right_logits.append(_right_logits(logits, targets[rows], tile)[:, 0])
        losses.append(torch.stack(log_sums).logsumexp(0) - torch.stack(right_logits).sum(0))
    return torch.cat(losses)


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
        total, tiles = weights.new_zeros(()), _tiles(matrix)
        to_features = torch.zeros_like(features, dtype=torch.float32)
        to_matrix = torch.empty_like(matrix) if ctx.needs_input_grad[1] else None
        to_bias = matrix.new_zeros(len(matrix)) if ctx.needs_input_grad[2] else None
        for rows in _chunks(len(features)):
            inputs, right, weight = features[rows], targets[rows], weights[rows, None]
            exps, maxima, log_sums, right_logits = [], [], [], []
            for tile in tiles:  # Each is exponentiated while it is still in the processor's cache.
                logits = _logits(inputs, matrix, bias, tile)
                right_logits.append(_right_logits(logits, right, tile))
                maxima.append(logits.amax(1, keepdim=True))
                exps.append(logits.sub_(maxima[-1]).exp_())
                log_sums.append(maxima[-1] + exps[-1].sum(1, keepdim=True).log())
            log_sum = torch.stack(log_sums).logsumexp(0)
            total += ((log_sum - torch.stack(right_logits).sum(0)) * weight).sum()
            # The loss's gradient at a logit is its probability, less 1 at the target.
            for tile, maximum, grads in zip(tiles, maxima, exps, strict=True):
                grads.mul_(weight * (maximum - log_sum).exp())
                columns, inside = _places(right, tile)
                grads.scatter_add_(1, columns, -weight / inside.shape[1] * inside)
                to_features[rows] += product(grads, matrix[tile])
                if to_matrix is not None:
                    (to_matrix[tile].add_ if rows.start else to_matrix[tile].copy_)(product(grads.T, inputs))
                if to_bias is not None:
                    to_bias[tile] += grads.sum(0)
        ctx.gradients = to_features, to_matrix, to_bias
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gradients, unscaled = ctx.gradients, bool(grad == 1)
        del ctx.gradients  # With no other owner, autograd takes them over instead of copying them.
        return *(g if g is None or unscaled else g * grad for g in gradients), None, None


def _chunks(rows: int) -> list[slice]:
    size = math.ceil(rows / math.ceil(rows / MOST_ROWS))
    return [slice(start, start + size) for start in range(0, rows, size)]


def _tiles(matrix: Tensor) -> list[slice]:
    width = CPU_TILE_WIDTH if matrix.is_cpu else len(matrix)
    return [slice(start, start + width) for start in range(0, len(matrix), width)]


def _logits(inputs: Tensor, matrix: Tensor, bias: Tensor | None, tile: slice) -> Tensor:
    return product(inputs, matrix[tile].T, None if bias is None else bias[tile]).float()


def _places(targets: Tensor, tile: slice) -> tuple[Tensor, Tensor]:
    """Each target's column in the tile (0 if it is in another), and whether it is in this one."""
    targets = targets.view(len(targets), -1)
    inside = (targets >= tile.start) & (targets < tile.stop)
    return (targets - tile.start) * inside, inside


def _right_logits(logits: Tensor, targets: Tensor, tile: slice) -> Tensor:
    columns, inside = _places(targets, tile)
    return (logits.gather(1, columns) * inside).mean(1, keepdim=True)
