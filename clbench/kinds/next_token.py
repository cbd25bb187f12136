"""A linear head and its cross-entropy in one step, a slice of the vocabulary's logits at a time."""

from typing import Any

import torch
from torch import Tensor, nn

CHUNK_ROWS = 256


def token_losses(features: Tensor, head: nn.Linear, targets: Tensor) -> Tensor:
    """Each target's loss, for scoring."""
    chunks = zip(features.split(CHUNK_ROWS), targets.split(CHUNK_ROWS), strict=True)
    return torch.cat(
        [nn.functional.cross_entropy(head(rows).float(), ids, reduction="none") for rows, ids in chunks]
    )


def weighted_loss(features: Tensor, head: nn.Linear, targets: Tensor, weights: Tensor) -> Tensor:
    """Σ weight · loss."""
    return _WeightedLoss.apply(features, head.weight, head.bias, targets, weights)


class _WeightedLoss(torch.autograd.Function):
    """Works out the gradients along with the loss, so that no logits need be kept for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, weights: Tensor
    ) -> Tensor:
        total = weights.new_zeros(())
        to_features, to_matrix, to_bias = torch.empty_like(features), None, None
        for start in range(0, len(features), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            rows, right, weight = features[chunk], targets[chunk, None], weights[chunk, None]
            logits = nn.functional.linear(rows, matrix, bias).float()
            right_logit = logits.gather(1, right)
            top = logits.amax(1, keepdim=True)
            slopes = logits.sub_(top).exp_()
            mass = slopes.sum(1, keepdim=True)
            total += ((top + mass.log() - right_logit) * weight).sum()
            slopes.scatter_add_(1, right, -mass)
            share = weight / mass
            to_features[chunk] = (slopes @ matrix) * share
            if ctx.needs_input_grad[1]:
                part = slopes.T @ (rows * share)
                to_matrix = part.float() if to_matrix is None else to_matrix.add_(part)
            if ctx.needs_input_grad[2]:
                to_bias = (share.T @ slopes)[0].float() + (0 if to_bias is None else to_bias)
        ctx.save_for_backward(to_features, to_matrix, to_bias)
        return total

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (g if g is None or slope == 1 else g * slope for g in ctx.saved_tensors)
        return *gradients, None, None
