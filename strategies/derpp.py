"""Dark experience replay, DER++ (Buzzega et al. 2020)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from clbench import Batch, Context, Example, Examples, Model

from .parts.rehearsal import Rehearsal, RehearsalSettings, loss_shares


class DerppSettings(RehearsalSettings):
    alpha: float = Field(0.1, ge=0, description="Weight of the squared error on stored logits.")
    beta: float = Field(0.5, ge=0, description="Weight of the loss on a second draw from the buffer.")
    top: int = Field(8, gt=0, description="Logits stored for each token. A label keeps all of them.")
    centred: bool = Field(False, description="Ignore a shift that a position's stored logits all share.")


class Derpp(Rehearsal):
    """Replays stored examples, and holds the model to the outputs that it once gave on them."""

    full_name = "Dark experience replay"
    family = "replay"
    version = 1
    Settings = DerppSettings
    settings: DerppSettings

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"alpha": (0.01, 1.0)}

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {"logits": 2 if tasks > 1 else 0}

    def store(self, data: Examples, ctx: Context) -> None:
        super().store(data, ctx)
        self.buffer.examples = [
            row if row.logits else self._with_logits(row, ctx) for row in self.buffer.examples
        ]

    @torch.no_grad()
    def _with_logits(self, row: Example, ctx: Context) -> Example:
        logits = ctx.predict(next(ctx.batches([row])).inputs).logits
        possible = int(logits.isfinite().sum(1).min())  # A strategy's `forward` may rule classes out.
        values, ids = logits.double().topk(possible if row.classes else min(self.settings.top, possible))
        stored = values.round(decimals=4).tolist()
        return replace(row, logits=tuple(map(tuple, stored)), logit_ids=tuple(map(tuple, ids.tolist())))

    def gradients(self, model: Model, ctx: Context) -> None:
        rows = self.draw(ctx, "derpp.logits")
        for batch in ctx.batches(rows):
            logits = ctx.predict(batch.inputs).logits
            error = squared_errors(logits, batch, self.settings.centred).sum() / len(rows)
            (self.settings.alpha * error).backward()
        for loss in loss_shares(self.draw(ctx, "derpp.labels"), ctx):
            (self.settings.beta * loss).backward()


def squared_errors(logits: Tensor, batch: Batch, centred: bool = False) -> Tensor:
    """Each example's mean, over the logits that it has stored."""
    errors = []
    for row, own in zip(
        batch.examples, logits.split([len(row.logits) for row in batch.examples]), strict=True
    ):
        now = own.gather(1, torch.tensor(row.logit_ids, device=own.device)).float()
        change = (now - now.new_tensor(row.logits)).nan_to_num(neginf=0)
        if centred:
            # A common shift changes no prediction, but in GPT-2 it is so large that it drowns out the task.
            change = change - change.mean(1, keepdim=True)
        errors.append(change.square().mean())
    return torch.stack(errors)
