"""Writes a model that transformers loads by itself, with any adapters merged in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from clbench.models.files import quietly
from clbench.models.freezing import round_frozen
from clbench.models.frozen import plain
from clbench.models.merging import untied
from clbench.models.model import Model
from clbench.models.pretrained import GENERATION_FILE


def merge_adapters(backbone: Any, dtype: torch.dtype = torch.float32) -> None:
    """Adds every active adapter into the layer that it wraps, and takes the wrapper away.

    A large model's layer is rounded to `dtype` at once, so that the whole model is never held in fp32.
    """
    with untied(backbone):
        for name, module in list(backbone.named_modules()):
            if isinstance(module, BaseTunerLayer):
                module.merge()
                backbone.set_submodule(name, module.get_base_layer())
                round_frozen(module.get_base_layer().weight, dtype)


def save_experts(model: Model, folders: list[Path], dtype: torch.dtype) -> None:
    """An ordinary model for each adapter, with that one alone merged in."""
    backbone = model.backbone
    wrappers = {
        name: module for name, module in backbone.named_modules() if isinstance(module, BaseTunerLayer)
    }
    for name, wrapper in wrappers.items():
        backbone.set_submodule(name, wrapper.get_base_layer())
    for adapter, folder in zip(backbone.peft_config, folders, strict=True):
        for wrapper in wrappers.values():
            wrapper.merge(adapter_names=[adapter])
        save_plain(model, folder, dtype=dtype)
        for wrapper in wrappers.values():
            wrapper.unmerge()


def save_plain(
    model: Model,
    folder: Path,
    tensors: Mapping[str, Tensor] | None = None,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Writes the backbone with its weights in `dtype`. `tensors` stand in for its own, if they are given."""
    backbone = model.backbone
    if tensors is None:
        # Each weight is converted once, so that tied ones stay one tensor.
        converted = {weight: plain(weight, dtype).contiguous() for weight in backbone.parameters()}
        own = backbone.state_dict(keep_vars=True)
        tensors = {name: converted.get(tensor, tensor) for name, tensor in own.items()}
    if backbone.can_generate():
        # `save_pretrained` refuses some generation settings that models ship with, so they go in afterwards.
        shipped, backbone.generation_config = backbone.generation_config, type(backbone.generation_config)()
    with quietly():
        backbone.save_pretrained(folder, state_dict=dict(tensors))
        backbone.config.dtype = dtype
        backbone.config.save_pretrained(folder)
        model.tokenizer.save_pretrained(folder)
    if backbone.can_generate():
        shipped.to_json_file(folder / GENERATION_FILE)
        backbone.generation_config = shipped
