"""LoRA adapters from peft, numbered in the order in which they were added."""

import hashlib
import re
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from pydantic import BeforeValidator, Field
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from clbench import Inputs, Model, StrategySettings

from .lora_targets import lora_targets


def _names(names: Any) -> Any:
    listed = names.strip("[]").replace(",", " ").split() if isinstance(names, str) else names
    return sorted({str(name).lower() for name in listed})


class LoraSettings(StrategySettings):
    rank: int = Field(8, gt=0, description="Rank of each adapter.")
    alpha: float = Field(16, gt=0, description="An adapter's update is scaled by alpha / rank.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout on an adapter's input.")
    targets: Annotated[tuple[str, ...], BeforeValidator(_names)] = Field(
        (), description="Names of the layers to adapt, or all-linear. By default, query and value."
    )


class LoraBank:
    """Not a module: the adapters live in the backbone, and are checkpointed with it."""

    def __init__(self, settings: LoraSettings) -> None:
        self._settings = settings
        self._hooks: list[RemovableHandle] = []
        self.names: list[str] = []
        self.layers: list[Any] = []

    def accept(self, model: Model) -> None:
        lora_targets(model, self._settings.targets)

    def add(self, model: Model) -> None:
        """Adds an adapter, and makes all of them active."""
        settings, name = self._settings, f"adapter{len(self.names)}"
        config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, lora_dropout=settings.dropout)
        # As a pattern, because peft rewrites a list of names for models whose layout has changed.
        config.target_modules = "|".join(map(re.escape, lora_targets(model, settings.targets)))
        with warnings.catch_warnings():
            # Both are expected: a second adapter is the point, and peft mends GPT-2's transposed layers.
            warnings.filterwarnings("ignore", "Already found a `peft_config`|fan_in_fan_out")
            inject_adapter_in_model(config, model.backbone, name)
        self.layers = [module for module in model.backbone.modules() if isinstance(module, LoraLayer)]
        self.names.append(name)
        self.use(range(len(self.names)))

    def newest_parameters(self) -> list[nn.Parameter]:
        return self.parameters_of(-1)

    def parameters_of(self, adapter: int) -> list[nn.Parameter]:
        name = self.names[adapter]
        return [half[name].weight for layer in self.layers for half in (layer.lora_A, layer.lora_B)]

    def embed(self, model: Model, inputs: Inputs, adapter: int) -> Tensor:
        """The features under one adapter. Scoring computes them only once while its weights stay the same."""
        self.use([adapter])
        if torch.is_grad_enabled() or model.cached is None:
            return model.embed(inputs)
        content = hashlib.sha256(repr(self._settings).encode())
        for weight in self.parameters_of(adapter):
            content.update(weight.detach().cpu().numpy().tobytes())
        return model.embed_frozen(inputs, content.hexdigest())

    def use(self, adapters: Sequence[int], shares: Tensor | None = None) -> None:
        """Activates `adapters`, weighted for each row by `shares` ([rows, all adapters]) if given.

        The choice stands until the next call, because gradient checkpointing repeats the pass later.
        """
        for hook in self._hooks:
            hook.remove()
        self._hooks = [
            layer.lora_B[self.names[adapter]].register_forward_hook(partial(_take_share, shares[:, adapter]))
            for layer in self.layers
            for adapter in adapters
            if shares is not None
        ]
        for layer in self.layers:
            # peft's `set_adapter` would also unfreeze the adapters, which is for the phase to decide.
            layer._active_adapter = [self.names[adapter] for adapter in adapters]


def _take_share(shares: Tensor, _module: nn.Module, _input: Any, update: Tensor) -> Tensor:
    # Mixing the updates B·A·x, not the matrices: the mean of products is not the product of means.
    return update * shares[:, None, None].to(update.dtype)
