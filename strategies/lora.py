"""Sequential LoRA (Hu et al. 2021)."""

from dataclasses import replace

from pydantic import Field

from clbench import Model, TaskInfo

from .parts.lora_bank import LoraSettings
from .parts.lora_stack import LoraStack


class SequentialLoraSettings(LoraSettings):
    per_task: bool = Field(False, description="A new adapter per task: olora and ella without a penalty.")


class Lora(LoraStack):
    """Freezes the model, and trains one small LoRA adapter on one task after another."""

    full_name = "Low-rank adaptation"
    family = "adapters"
    version = 1
    Settings = SequentialLoraSettings
    settings: SequentialLoraSettings

    def __init__(self, settings: SequentialLoraSettings | None = None) -> None:
        super().__init__(settings)
        self.traits = replace(self.traits, grows=self.settings.per_task, shardable=not self.settings.per_task)
        if not self.settings.per_task:
            self.incompatible = {}  # type: ignore[misc]

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index == 0 or self.settings.per_task:
            self.bank.add(model)
