"""Counts what a training pass keeps for its backward pass, by making one on the meta device."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from clbench.models.dropout import disable_dropout
from clbench.models.freezing import linear_layers
from clbench.models.model import Model

_KEPT_PER_OUTPUT = 2
"""For a model that cannot run without values: the numbers kept for each output of a linear layer."""
_PASSING_PER_OUTPUT = 3
"""The widest layer's output, its gradient and that of the next operation exist together."""


@dataclass(frozen=True)
class Activations:
    """In bytes for each token, in fp32."""

    kept: float
    passing: float
    blocks: int
    block_input: int

    def per_token(self, gradient_checkpointing: bool) -> float:
        if gradient_checkpointing and self.kept:
            return self.passing + self.kept / self.blocks + self.blocks * self.block_input
        return self.passing + self.kept


def trace_activations(
    model: Model, trained: Collection[Tensor], length: int, dropout: bool, device: torch.device
) -> Activations:
    """`model` is on the meta device, and is changed. `device` is the one that the run will use."""
    outputs = [
        getattr(layer, "nf", None) or len(layer.weight) for layer in linear_layers(model.backbone).values()
    ]
    model.requires_grad_(False).train()
    for weight in trained:
        weight.requires_grad_(True)
    if not dropout:
        disable_dropout(model)
    try:
        kept = _saved_bytes(model, length, device) / length
    except (RuntimeError, NotImplementedError, ValueError):  # A mixture of experts routes by values.
        kept = 4 * _KEPT_PER_OUTPUT * sum(outputs)
    blocks = getattr(model.text_config, "num_hidden_layers", 1)
    return Activations(kept, 4 * _PASSING_PER_OUTPUT * max(outputs, default=0), blocks, 4 * model.width)


def _saved_bytes(model: Model, length: int, device: torch.device) -> int:
    weights, saved = {weight.untyped_storage() for weight in model.parameters()}, set()

    def note(tensor: Tensor) -> Tensor:
        saved.add(tensor.untyped_storage())
        return tensor

    tokens = torch.zeros(1, length, dtype=torch.long, device="meta")
    model.backbone.config.pad_token_id = None  # Some models would search the tokens for it.
    given = {"input_ids": tokens, "use_cache": model.kind != "classification"}
    if getattr(model.backbone.config, "is_encoder_decoder", False):
        given["decoder_input_ids"] = tokens[:, : length // 4 + 1]
    noting = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    with torch.enable_grad(), noting, _FusedAttention(device):
        model.encoder(**given)
    return sum(storage.nbytes() for storage in saved - weights)


class _FusedAttention(TorchFunctionMode):
    """A real device keeps only attention's inputs and output, unless it is a CPU and there is dropout."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_attention = func is nn.functional.scaled_dot_product_attention
        if is_attention and not (kwargs.get("dropout_p") and self._device.type == "cpu"):
            query, key, value = args[:3]
            # Products keep their factors and `exp` keeps its result, which is as much as attention keeps.
            return (query * key.square().sum() * value.square().sum()).detach() + (query + 0).exp()
        return func(*args, **kwargs)
