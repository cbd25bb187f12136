"""LLaMA Pro (Wu et al. 2024): block expansion."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from torch import nn

from clbench import Model, Phase, Strategy, StrategySettings, TaskInfo, Traits, UserError

from .parts.blocks import blocks_of

# The layers through which a block writes to the residual stream. With these at zero it is the identity.
_OUTPUT_PROJECTIONS = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), ("self_attn.o_proj", "mlp.down_proj")),
    "gpt2": ("attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("attention.dense", "mlp.dense_4h_to_h"),
}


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
    """Inserts copies of some blocks that start as the identity, and trains only those."""

    version = 1
    Settings = LlamaProSettings
    settings: LlamaProSettings
    traits = Traits(kinds=("language_modelling",), grows=True)

    def __init__(self, settings: LlamaProSettings | None = None) -> None:
        super().__init__(settings)
        adding = self.settings.growth == "add"
        self.traits = replace(self.traits, shardable=not adding)
        if adding:
            self.incompatible = {"ewc": "with growth=add no weight trains twice"}  # type: ignore[misc]
        self._newest: list[nn.Module] = []  # A plain list: the blocks are the backbone's.

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        return {"lr": 1e-3} if preset == "quick" else {}

    def accept(self, model: Model, settings: Any) -> None:
        config = model.backbone.config
        if config.model_type not in _OUTPUT_PROJECTIONS:
            raise UserError(
                f"llama_pro cannot expand a '{config.model_type}' model. "
                f"It knows the blocks of {', '.join(_OUTPUT_PROJECTIONS)}."
            )
        if getattr(config, "scale_attn_by_inverse_layer_idx", False):
            raise UserError("llama_pro cannot expand a model that scales attention by its blocks' depth.")
        depth, positions = config.num_hidden_layers, self.settings.positions
        if self.settings.blocks > depth:
            raise UserError(f"llama_pro.blocks can be at most {depth}, the number that the model has.")
        grown = depth + len(positions)
        if len(set(positions) & set(range(1, grown))) < len(positions):
            raise UserError(
                f"llama_pro.positions must be distinct and from 1 to {grown - 1}: "
                f"the model has {depth} blocks, and would have {grown}."
            )

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index and self.settings.growth == "reuse":
            return
        blocks, config = blocks_of(model), model.backbone.config
        count = len(self._newest) or self.settings.blocks or max((len(blocks) + 2) // 4, 1)
        positions = self.settings.positions or [n * len(blocks) // count + n - 1 for n in range(1, count + 1)]
        for position in positions:
            blocks.insert(position, _identity_copy(blocks[position - 1], config))
            if layer_types := getattr(config, "layer_types", None):
                layer_types.insert(position, layer_types[position - 1])
        self._newest = [blocks[position] for position in positions]
        config.num_hidden_layers = len(blocks)
        for index, block in enumerate(blocks):
            for module in block.modules():
                if hasattr(module, "layer_idx"):
                    module.layer_idx = index  # type: ignore[assignment]  # Its slot in the KV cache.

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        return [Phase([weight for block in self._newest for weight in block.parameters()])]


def _identity_copy(block: nn.Module, config: Any) -> nn.Module:
    new = copy.deepcopy(block, {id(config): config})  # The configuration stays shared.
    for name in _OUTPUT_PROJECTIONS[config.model_type]:
        for weight in new.get_submodule(name).parameters():
            nn.init.zeros_(weight)
    return new
