"""GPT-2's GELU in one kernel, where transformers spells it out in eight."""

from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from clbench.models.model import Model
from clbench.models.shortcuts.base import Shortcut, swap_classes


class Gelu(NewGELUActivation):
    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.gelu(values, approximate="tanh")


class FusedGelu(Shortcut):
    name = "fused GELU"

    def applies(self, model: Model) -> bool:
        return any(type(module) is NewGELUActivation for module in model.modules())

    def switch(self, model: Model, on: bool) -> None:
        swap_classes(model.modules(), {NewGELUActivation: Gelu}, on)
