"""Which of a model's layers get an adapter."""

import re

from peft.tuners.lora import LoraLayer
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as PEFT_DEFAULTS
from torch import nn
from transformers.pytorch_utils import Conv1D

from clbench import Model, UserError

from .blocks import has_encoder, text_model

ALL_LINEAR = "all-linear"


def lora_targets(model: Model, wanted: tuple[str, ...]) -> list[str]:
    """Their full names. `wanted` has the ends of names, or `all-linear`; by default, query and value."""
    inside = set((model.backbone if has_encoder(model) else text_model(model)).modules()) - {model.head}
    layers = [
        name
        for name, module in model.backbone.named_modules()
        if module in inside and isinstance(module, nn.Linear | Conv1D | LoraLayer)
        if not re.search(r"\.(base_layer|lora_\w+)(\.|$)", name)
    ]
    if wanted == (ALL_LINEAR,):
        return layers
    ends = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
    advice = f"Set `targets` to {ALL_LINEAR}, or to some of its linear layers: {ends}."
    for end in wanted:
        if not _ending_in(layers, [end]):
            raise UserError(f"The model has no linear layer named '{end}'. {advice}")
    usual = PEFT_DEFAULTS.get(model.backbone.config.model_type)
    named = _ending_in(layers, wanted or (usual if isinstance(usual, list) else []))
    if not (found := named or _query_and_value(model, layers)):
        raise UserError(f"The model's attention has no linear layer for LoRA to adapt. {advice}")
    return found


def _ending_in(layers: list[str], ends: tuple[str, ...] | list[str]) -> list[str]:
    return [name for name in layers if any(f".{name}".lower().endswith(f".{end.lower()}") for end in ends)]


def _query_and_value(model: Model, layers: list[str]) -> list[str]:
    """Each attention module's query and value projections, or else its first layer, which fuses them."""
    by_attention: dict[str, list[str]] = {}
    for name in layers:
        parent, _, own = name.rpartition(".")
        if "Attention" in type(model.backbone.get_submodule(parent)).__name__:
            by_attention.setdefault(parent, []).append(own)
    return [
        f"{parent}.{own}"
        for parent, names in by_attention.items()
        for own in [name for name in names if name.startswith(("q", "v"))] or names[:1]
    ]
