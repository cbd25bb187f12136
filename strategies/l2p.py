"""Learning to prompt (Wang et al. 2022)."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from clbench import (
    Context,
    Inputs,
    Model,
    Output,
    Phase,
    Strategy,
    StrategySettings,
    TaskInfo,
    Traits,
    UserError,
)


class L2pSettings(StrategySettings):
    pool: int = Field(10, gt=0, description="Prompts in the pool.")
    length: int = Field(5, gt=0, description="Tokens in a prompt.")
    top_k: int = Field(4, gt=0, description="Prompts chosen for each example.")
    pull: float = Field(0.5, ge=0, description="Weight of the loss that pulls chosen keys to the query.")

    @model_validator(mode="after")
    def _enough_prompts(self) -> Self:
        if self.top_k > self.pool:
            raise ValueError("top_k cannot exceed pool")
        return self


class L2p(Strategy):
    """Freezes the model, and learns a pool of prompts from which each example picks the nearest."""

    full_name = "Learning to prompt"
    family = "adapters"
    version = 1
    Settings = L2pSettings
    settings: L2pSettings
    traits = Traits(kinds=("classification",))
    incompatible: ClassVar = {"generation": "it learns through a new head, which answers lack. Try `experts`"}

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        # Its batches are padded, and smaller ones waste less on that.
        return {"mask_classes": True} | ({"lr": 3e-2, "micro_batch_size": 8} if preset == "quick" else {})

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index == 0:
            # Prompts start as real words' embeddings, which have the scale that the backbone expects.
            words = model.backbone.get_input_embeddings().weight.detach()
            self.prompts = nn.Parameter(
                words[torch.randint(len(words), (self.settings.pool, self.settings.length))]
            )
            self.keys = nn.Parameter(torch.rand(self.settings.pool, model.width) * 2 - 1)

    def accept(self, model: Model, settings: Any) -> None:
        room = model.max_positions - self.settings.top_k * self.settings.length
        if settings.max_length > room:
            raise UserError(f"l2p's prompts leave room for {room} tokens. Set max_length to at most that.")

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        return [Phase([self.prompts, self.keys, *model.head.parameters()])]

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        similarity = nn.functional.cosine_similarity(model.embed_frozen(inputs)[:, None], self.keys, dim=-1)
        # For each example alone: a vote over a batch from one task would leak that task's identity.
        nearest = similarity.topk(self.settings.top_k)
        features = model.embed(inputs, prefix=self.prompts[nearest.indices].flatten(1, 2))
        usage = torch.zeros_like(similarity).scatter(1, nearest.indices, 1 / self.settings.top_k)
        return Output(model.head(features), features, routing=usage, extras={"similarity": nearest.values})

    def penalty(self, model: Model, output: Output, ctx: Context) -> Tensor:
        return self.settings.pull * (1 - output.extras["similarity"]).sum(1).mean()
