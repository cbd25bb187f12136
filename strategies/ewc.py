"""Elastic weight consolidation (Kirkpatrick et al. 2017; online form by Schwarz et al. 2018)."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from clbench import Context, Examples, Model, Output, Strategy, StrategySettings, TaskInfo, Traits

from .parts.sharded import inner, number


class EwcSettings(StrategySettings):
    strength: float = Field(1e6, ge=0, description="λ in (λ/2)·Σ F·(θ − θ*)².")
    online: bool = Field(True, description="One running F and anchor; false keeps a pair per task.")
    fisher_examples: int = Field(200, gt=0, description="Examples of each task from which F is estimated.")
    limit: float = Field(
        0,
        ge=0,
        description="The most that the penalty pulls, as a multiple of a step's usual gradient; 0 for any.",
    )


class Anchor(nn.Module):
    """Weights to stay near, each with its importance."""

    def move_to(self, weights: Mapping[str, Tensor], fisher: Mapping[str, Tensor]) -> None:
        """Anchors at `weights` as they are now, and adds `fisher` to their importance."""
        for name, weight in weights.items():
            value, importance = _buffer_names(name)
            self.register_buffer(value, weight.detach().clone())
            self.register_buffer(importance, fisher[name] + getattr(self, importance, 0))

    def held(self, weights: Mapping[str, Tensor]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The θ, θ* and F of each weight. Weights added since are free."""
        for name, weight in weights.items():
            value, importance = _buffer_names(name)
            if hasattr(self, value):
                yield weight, getattr(self, value), getattr(self, importance)


class Ewc(Strategy):
    """Pulls each weight back to where earlier tasks left it, as hard as it mattered to them."""

    full_name = "Elastic weight consolidation"
    family = "regularisation"
    version = 1
    Settings = EwcSettings
    settings: EwcSettings
    traits = Traits(shardable=True, penalty_on_weights=True)

    def __init__(self, settings: EwcSettings | None = None) -> None:
        super().__init__(settings)
        self.anchors: list[Anchor] = nn.ModuleList()  # type: ignore[assignment]

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"strength": (1e2, 1e8)}

    def memory_needs(self, tasks: int) -> dict[str, float]:
        anchors = min(tasks - 1, 1) if self.settings.online else tasks - 1
        return {"copies": 1 + 2 * anchors}

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index == 0 or not self.settings.online:
            self.anchors.append(Anchor())

    def penalty(self, model: Model, output: Output, ctx: Context) -> Tensor | float:
        weights = ctx.trainable()
        strength = self.settings.strength
        if self.settings.limit:
            strength = min(strength, self._strength_at_limit(weights, ctx.settings.batch_size))
        return sum(_Spring.apply(*held, strength) for anchor in self.anchors for held in anchor.held(weights))

    @torch.no_grad()
    def _strength_at_limit(self, weights: Mapping[str, Tensor], batch_size: int) -> float:
        """The λ at which the penalty's gradient is `limit` times as long as that of a batch.

        A far longer one takes all that clipping lets through. AdamW then hardly sees the task, and
        follows its momentum from the first batch, which had no penalty.
        """
        pull, trace = 0.0, 0.0
        for name, weight in weights.items():
            held = [found for anchor in self.anchors for found in anchor.held({name: weight})]
            if held:
                own = reduce(torch.add, ((weight - value).mul_(fisher) for _, value, fisher in held))
                pull += number(inner(own, own))
                trace += sum(number(fisher.sum()) for _, _, fisher in held)
        # The trace of F is the mean squared length of one example's gradient.
        return self.settings.limit * math.sqrt(trace / batch_size / pull) if pull else math.inf

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        chosen = ctx.rng("ewc.fisher").permutation(len(data))[: self.settings.fisher_examples]
        self.anchors[-1].move_to(ctx.trainable(), ctx.fisher(data.select(chosen.tolist())))


class _Spring(torch.autograd.Function):
    """(λ/2)·Σ F·(θ − θ*)² for one weight. Its gradient, λ·F·(θ − θ*), is a by-product of the value."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, value: Tensor, fisher: Tensor, strength: float) -> Tensor:
        change = weight - value
        pull = fisher * change
        ctx.save_for_backward(pull)
        ctx.strength = strength
        return strength / 2 * inner(pull, change)

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * (ctx.strength * gradient[0]), None, None, None


def _buffer_names(weight_name: str) -> tuple[str, str]:
    name = weight_name.replace(".", "/")  # A buffer's name may hold no dot.
    return f"{name}:value", f"{name}:importance"
