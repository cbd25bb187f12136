"""Finds the parts of a model by looking at it."""

from typing import Any

from torch import nn
from transformers import PreTrainedModel

from clbench import Model, UserError


def has_encoder(model: Model) -> bool:
    return getattr(model.backbone.config, "is_encoder_decoder", False)


def text_model(model: Model) -> Any:
    """The innermost model that holds the token embeddings: without a head, or a tower for images."""
    table = model.backbone.get_input_embeddings()
    models = (module for module in model.backbone.modules() if isinstance(module, PreTrainedModel))
    return [module for module in models if any(part is table for part in module.modules())][-1]


def blocks_of(model: Model) -> nn.ModuleList:
    text = text_model(model)
    for module in text.modules():
        if isinstance(module, nn.ModuleList) and len(module) == text.config.num_hidden_layers:
            return module
    raise UserError(f"A '{text.config.model_type}' model has no separate block for each of its layers.")
