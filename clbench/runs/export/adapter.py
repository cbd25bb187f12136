"""Writes LoRA layers as an ordinary PEFT adapter."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file

from clbench.models.files import ADAPTER_WEIGHTS, hub_address


def lora_layers(backbone: Any) -> dict[str, Any]:
    return {name: module for name, module in backbone.named_modules() if isinstance(module, LoraLayer)}


def save_adapter(backbone: Any, adapters: Sequence[str], base: str, folder: Path) -> None:
    """Writes the sum of `adapters` as one of higher rank, for the model at the address `base`."""
    layers = lora_layers(backbone)
    tensors: dict[str, torch.Tensor] = {}
    for name, layer in layers.items():
        down = torch.cat([layer.lora_A[adapter].weight for adapter in adapters])
        up = torch.cat([layer.lora_B[adapter].weight for adapter in adapters], dim=1)
        tensors |= {
            f"base_model.model.{name}.lora_A.weight": down,
            f"base_model.model.{name}.lora_B.weight": up,
        }
    config = copy.deepcopy(backbone.peft_config[adapters[0]])
    config.r *= len(adapters)
    config.lora_alpha *= len(adapters)
    config.base_model_name_or_path, config.revision = hub_address(base)
    config.task_type = (
        "SEQ_2_SEQ_LM" if getattr(backbone.config, "is_encoder_decoder", False) else "CAUSAL_LM"
    )
    config.inference_mode = True
    # Servers and converters expect a list of short names, so that is written wherever it means the same.
    short = {name.rpartition(".")[2] for name in layers}
    if {name for name, _ in backbone.named_modules() if name.rpartition(".")[2] in short} == layers.keys():
        config.target_modules = sorted(short)
    config.save_pretrained(str(folder))
    save_file(tensors, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
