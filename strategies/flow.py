"""FLOW: fine-tuning with the easy examples weighted up (Sanyal et al. 2025)."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import ClassVar

import torch

from clbench import Context, Example, Examples, Strategy, Traits


class Flow(Strategy):
    """Gives most weight to the examples on which the model already did well before the task."""

    full_name = "Upweighting easy examples"
    family = "loss weighting"
    version = 1
    traits = Traits(kinds=("language_modelling", "generation"))
    incompatible: ClassVar = {"classification": "before a task, its new head finds every example as hard"}

    @torch.no_grad()
    def examples(self, data: Examples, ctx: Context) -> Sequence[Example]:
        losses = [ctx.loss(batch).item() for row in data for batch in ctx.batches([row])]
        temperature = median(losses) or 1.0
        weights = [math.exp(-loss / temperature) for loss in losses]
        mean = fmean(weights)  # So that rows which another strategy adds keep their share of a step.

        def weighted(number: int) -> Example:
            row = data[number]
            return row.weighted([weights[number] / mean] * len(row.tokens))

        return Examples(len(data), weighted)
