"""Finds a model's stack of transformer blocks."""

from torch import nn

from clbench import Model, UserError


def blocks_of(model: Model) -> nn.ModuleList:
    config = model.backbone.config
    for module in model.backbone.modules():
        if isinstance(module, nn.ModuleList) and len(module) == config.num_hidden_layers:
            return module
    raise UserError(f"Cannot find the blocks of a '{config.model_type}' model.")
