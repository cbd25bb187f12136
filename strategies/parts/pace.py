"""Lets each weight take a share of the optimiser's step: the less it matters to some samples, the more."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor, nn

from clbench import Context, Example, Model

from .sharded import number

_CAUTION = 24.0
"""A token's embeddings take half a step if the task uses it this many times as often as the samples do."""
_EVIDENCE = 192.0
"""A token that occurs this often takes at most half a step. Large steps would memorise a rare one."""
_REACH = 7 / 3
"""At a rate of 3e-3, a step in a random direction then changes the predictions by a divergence of 2.5e-5."""


def token_shares(counts: Tensor, expected: Tensor) -> Tensor:
    """For each token, from its `counts` in a task and its `expected` counts in as much sampled text."""
    return counts / (counts + _CAUTION * expected + _EVIDENCE)


def sensitivity(weights: Sequence[Tensor], samples: Sequence[Example], ctx: Context) -> float:
    """The root of the trace of one token's Fisher information. The model must have written `samples`."""
    traces = []
    for batch in ctx.batches(samples, size=1):
        gradients = ctx.gradient(ctx.loss(batch), weights)
        traces.append(len(batch.weights) * number(nn.utils.get_total_norm(gradients)) ** 2)
    return math.sqrt(fmean(traces))


class Pace(nn.Module):
    """A token's embeddings have a share of their own. All other weights have one in common."""

    common: Tensor | None
    _by_token: Tensor
    _before: list[tuple[Tensor, Tensor]]
    """Lives for one step, so no checkpoint needs it."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("common", None)

    def begin_task(self, counts: Tensor, draws: Sequence[Tensor]) -> None:
        drawn = sum(tokens.flatten().bincount(minlength=len(counts)) for tokens in draws)
        assert isinstance(drawn, Tensor)
        self._by_token = token_shares(counts, drawn * (counts.sum() / drawn.sum()))[:, None]

    def before_step(self, model: Model, samples: Sequence[Example], ctx: Context) -> None:
        weights = ctx.trainable().values()
        if not ctx.moments():  # A new phase, which may train other weights.
            others = [weight for weight in weights if weight not in embeddings_of(model)]
            found = sensitivity(others, samples, ctx) if others else 0
            self.common = self._by_token.new_tensor(_REACH / max(found, _REACH))
            ctx.log("pace", self.common)
        self._before = [(weight, weight.detach().clone()) for weight in weights]

    @torch.no_grad()
    def after_step(self, model: Model) -> None:
        assert self.common is not None
        embeddings = embeddings_of(model)
        for weight, before in self._before:
            share = self.common
            if weight in embeddings:  # Some models read more tokens than they can write.
                share = nn.functional.pad(self._by_token, (0, 0, 0, len(weight) - len(self._by_token)))
            weight.lerp_(before, 1 - share)
        self._before = []


def embeddings_of(model: Model) -> set[Tensor]:
    return {model.backbone.get_input_embeddings().weight, model.head.get_parameter("weight")}
