"""What the methods that stack a LoRA adapter per task have in common."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from clbench import Model, Phase, Strategy, TaskInfo, Traits

from .lora_bank import LoraBank, LoraSettings


class LoraStack(Strategy):
    """Each task trains a new adapter, and any classifier head. Earlier adapters stay frozen and active."""

    Settings: ClassVar[type[LoraSettings]] = LoraSettings
    traits = Traits(grows=True)
    incompatible: ClassVar[Mapping[str, str]] = {"ewc": "each task has its own adapter, so none trains twice"}

    def __init__(self, settings: LoraSettings | None = None) -> None:
        super().__init__(settings)
        self.bank = LoraBank(self.settings)

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        return {"lr": 3e-3} if preset == "quick" else {}

    def accept(self, model: Model, settings: Any) -> None:
        self.bank.accept(model)

    def grow(self, model: Model, task: TaskInfo) -> None:
        self.bank.add(model)

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        # A language model's head is pretrained, and so is frozen with the rest.
        head = model.head.parameters() if task.classes else ()
        return [Phase([*self.bank.newest_parameters(), *head])]


def stacked_rates(kind: str) -> dict[str, tuple[float, float]]:
    """The range to tune `lr` in: a small language model can need under a tenth of the default."""
    return {"lr": (3e-5, 3e-2)} if kind == "language_modelling" else {}
