"""Writes a backbone that transformers loads by itself."""

from pathlib import Path
from typing import Any

from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from clbench.models.files import quietly
from clbench.models.model import Model
from clbench.models.pretrained import GENERATION_FILE


def merge_adapters(backbone: Any) -> None:
    """Adds every active adapter into the layer that it wraps, and takes the wrapper away."""
    for name, module in list(backbone.named_modules()):
        if isinstance(module, BaseTunerLayer):
            module.merge()
            backbone.set_submodule(name, module.get_base_layer())


def save_plain(model: Model, folder: Path, weights: dict[str, Tensor]) -> None:
    backbone = model.backbone
    if backbone.can_generate():
        # `save_pretrained` refuses some generation settings that models ship with, so they go in afterwards.
        shipped, backbone.generation_config = backbone.generation_config, type(backbone.generation_config)()
    with quietly():
        backbone.save_pretrained(folder, state_dict=weights)
        model.tokenizer.save_pretrained(folder)
    if backbone.can_generate():
        shipped.to_json_file(folder / GENERATION_FILE)
