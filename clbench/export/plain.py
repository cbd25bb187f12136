"""Writes a backbone that transformers loads by itself."""

from pathlib import Path
from typing import Any

from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from ..pretrained import Pretrained, quietly


def merge_adapters(backbone: Any) -> None:
    """Adds every active adapter into the layer that it wraps, and takes the wrapper away."""
    for name, module in list(backbone.named_modules()):
        if isinstance(module, BaseTunerLayer):
            module.merge()
            backbone.set_submodule(name, module.get_base_layer())


def save_plain(pretrained: Pretrained, folder: Path, weights: dict[str, Tensor] | None = None) -> None:
    """Saves `weights`, or else all of the backbone's."""
    backbone = pretrained.backbone
    if activation := getattr(pretrained.config, "activation_function", None):
        backbone.config.activation_function = activation  # Under the name that other runtimes know.
    if backbone.can_generate():
        # `save_pretrained` refuses some generation settings that models ship with, so they go in afterwards.
        shipped, backbone.generation_config = backbone.generation_config, type(backbone.generation_config)()
    with quietly():
        backbone.save_pretrained(folder, state_dict=weights)
        pretrained.tokenizer.save_pretrained(folder)
    if backbone.can_generate():
        shipped.to_json_file(folder / "generation_config.json")
