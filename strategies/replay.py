"""Experience replay."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from clbench import Context, Example, Examples, Model, Strategy, StrategySettings, Traits

from .parts.buffer import BalancedBuffer


class ReplaySettings(StrategySettings):
    capacity: int = Field(200, gt=0, description="Examples in the buffer, shared evenly among tasks.")
    share: float = Field(0.2, ge=0, le=0.9, description="Share of each batch that comes from the buffer.")
    budget: Literal["add", "replace"] = Field(
        "add", description="Replayed rows come on top of the new ones, or `replace` some of them."
    )
    general: bool = Field(True, description="Language modelling: replay general text too.")


class Replay(Strategy):
    """Mixes stored examples of earlier tasks, and general text, into every batch."""

    full_name = "Experience replay"
    family = "replay"
    version = 1
    Settings = ReplaySettings
    settings: ReplaySettings
    traits = Traits(stores_examples=True, uses_general_data=True, shardable=True)

    def __init__(self, settings: ReplaySettings | None = None) -> None:
        super().__init__(settings)
        self.traits = replace(self.traits, uses_general_data=self.settings.general)
        self.buffer = BalancedBuffer(self.settings.capacity)

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"share": (0.1, 0.7)}

    def memory_needs(self, tasks: int) -> dict[str, float]:
        share = self.settings.share
        return {"rows": share / (1 - share) if self.settings.budget == "add" else 0}

    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        if ctx.task.index == 0 and self.settings.general:
            self.buffer.add_task(ctx.general_text(), ctx.rng("replay.general"))

    def batch(self, rows: list[Example], ctx: Context) -> list[Example]:
        share, adding = self.settings.share, self.settings.budget == "add"
        due = len(rows) * (share / (1 - share) if adding else share)
        # Fractions of a row carry over from step to step, so that small batches keep the share too.
        count = math.floor(round((ctx.step + 1) * due, 9)) - math.floor(round(ctx.step * due, 9))
        replayed = self.buffer.sample(count, ctx.rng("replay.draw"))
        return (rows if adding else rows[len(replayed) :]) + replayed

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        self.buffer.add_task(data, ctx.rng("replay.keep"))
