"""What the methods that take a second gradient from stored examples have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import Field
from torch import Tensor

from clbench import Context, Example, Examples, Model, Strategy, StrategySettings, Traits

from .buffer import BalancedBuffer


class RehearsalSettings(StrategySettings):
    capacity: int = Field(200, gt=0, description="Examples in the buffer, shared evenly among tasks.")
    general: bool = Field(True, description="Language modelling: store general text too.")


class Rehearsal(Strategy):
    traits = Traits(stores_examples=True, uses_general_data=True)

    def __init__(self, settings: RehearsalSettings | None = None) -> None:
        super().__init__(settings)
        self.traits = replace(self.traits, uses_general_data=self.settings.general)
        self.buffer = BalancedBuffer(self.settings.capacity)

    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        if ctx.task.index == 0 and self.settings.general:
            self.store(ctx.general_text(), ctx)

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        self.store(data, ctx)

    def store(self, data: Examples, ctx: Context) -> None:
        self.buffer.add_task(data, ctx.rng("rehearsal.keep"))

    def draw(self, ctx: Context, purpose: str) -> list[Example]:
        """As many rows as a step has new ones."""
        return self.buffer.sample(ctx.settings.batch_size, ctx.rng(purpose))


def loss_shares(rows: Sequence[Example], ctx: Context) -> Iterator[Tensor]:
    """One for each micro-batch. They add up to the mean loss of `rows`."""
    batches = list(ctx.batches(rows))
    total = sum(batch.weights.sum() for batch in batches)
    return (ctx.loss(batch) * batch.weights.sum() / total for batch in batches)
