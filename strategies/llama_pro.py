"""LLaMA Pro (Wu et al. 2024): block expansion."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from torch import nn

from clbench import Model, Phase, Strategy, StrategySettings, TaskInfo, Traits, UserError

from .parts.blocks import blocks_of, has_encoder, text_model
from .parts.expansion import Layout, check_reloads, insert_copies, layout, output_projections


def _in_order(positions: Any) -> Any:
    listed = positions.strip("[]").replace(",", " ").split() if isinstance(positions, str) else positions
    return sorted(map(int, [listed] if isinstance(listed, int) else listed))


class LlamaProSettings(StrategySettings):
    blocks: int = Field(0, ge=0, description="Blocks to add; 0 for a quarter as many as the model has.")
    positions: Annotated[tuple[int, ...], BeforeValidator(_in_order)] = Field(
        (), description="Or where they stand in the grown model, counted from 0."
    )
    growth: Literal["reuse", "add"] = Field(
        "reuse", description="Later tasks train the same blocks, or `add` their own."
    )

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if self.positions and (self.blocks or self.growth == "add"):
            raise ValueError("positions fix the layout, so clear them to set blocks or growth=add")
        return self


class LlamaPro(Strategy):
    """Inserts new blocks that at first change nothing, and trains only those."""

    full_name = "LLaMA Pro block expansion"
    family = "adapters"
    version = 1
    Settings = LlamaProSettings
    settings: LlamaProSettings
    traits = Traits(kinds=("language_modelling", "generation"), grows=True)

    def __init__(self, settings: LlamaProSettings | None = None) -> None:
        super().__init__(settings)
        adding = self.settings.growth == "add"
        self.traits = replace(self.traits, shardable=not adding)
        if adding:
            renumbered = "growth=add renumbers the blocks, so their earlier values cannot be found by name"
            reasons = dict.fromkeys(("magmax", "budget", "anchor.budget"), renumbered)
            self.incompatible = reasons | {"ewc": "with growth=add no weight trains twice"}  # type: ignore[misc]
        self._newest: list[nn.Module] = []  # A plain list: the blocks are the backbone's.
        self._projections: dict[Layout, list[str]] = {}

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        return {"lr": 1e-3} if preset == "quick" else {}

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"lr": (3e-6, 3e-3)}  # The best rate differs more than tenfold between models.

    def accept(self, model: Model, settings: Any) -> None:
        if has_encoder(model):
            raise UserError("llama_pro adds blocks to a causal model, but this one is an encoder-decoder.")
        depth, positions = len(blocks_of(model)), self.settings.positions
        if self.settings.blocks > depth:
            raise UserError(f"llama_pro.blocks can be at most {depth}, the number that the model has.")
        grown = depth + len(positions)
        if len(set(positions) & set(range(1, grown))) < len(positions):
            raise UserError(
                f"llama_pro.positions must be distinct and from 1 to {grown - 1}: "
                f"the model has {depth} blocks, and would have {grown}."
            )
        check_reloads(model, self._positions(depth))
        if model.backbone.device.type != "meta":
            self._projections = output_projections(model)

    def _positions(self, depth: int) -> Sequence[int]:
        count = len(self._newest) or self.settings.blocks or max((depth + 2) // 4, 1)
        return self.settings.positions or [n * depth // count + n - 1 for n in range(1, count + 1)]

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index and self.settings.growth == "reuse":
            return
        blocks = blocks_of(model)
        positions = self._positions(len(blocks))
        insert_copies(blocks, text_model(model).config, positions)
        self._newest = [blocks[position] for position in positions]
        for block in self._newest:
            # Exporting grows a model without `accept`, and then fills in its trained weights.
            for name in self._projections.get(layout(block), ()):
                nn.init.zeros_(block.get_parameter(name))

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        return [Phase([weight for block in self._newest for weight in block.parameters()])]
