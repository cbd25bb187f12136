"""Stops a run that cannot fit its device before its weights load, and finds the settings that would fit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from clbench.config.errors import OutOfMemory, UserError
from clbench.kinds import Kind
from clbench.runs.plan.memory import Footprint
from clbench.runs.plan.registry import find
from clbench.strategy.base import Strategy
from clbench.strategy.combination import Combination, is_built_in
from clbench.strategy.hooks import overrides
from clbench.training.processes import Processes, resolve_precision

_MOST_ERROR = 0.2
"""A run is stopped only if it would not fit even with an estimate that is too high by this share."""
_SHORTEST_ADVISED = 128
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def capacity(device: torch.device) -> int:
    """All the memory that the device has, in bytes. Other programs may be using some."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # Without a limit, the file is missing or says "max".
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total + psutil.swap_memory().total


class Memory:
    """A strategy of the user's own is not run for the estimate, so what it adds or trains is left out."""

    def __init__(self, kind: Kind, strategy: Combination) -> None:
        self._kind, self._strategy, self._processes = kind, strategy, Processes()
        self._device = self._processes.device
        self._precision = resolve_precision(kind.settings.precision, self._device)
        self._parts = [part for part in strategy.parts if is_built_in(type(part))]
        self._trains_all = not overrides(type(strategy.owner_of("phases")), "phases")
        self._footprint = Footprint(kind, self._parts, self._trains_all, self._device)
        self.peak = self._peak(self._footprint, {})
        self.capacity = capacity(self._device)

    def __str__(self) -> str:
        bound = "about" if self._strategy.built_in else "at least"
        return f"{bound} {_gigabytes(self.peak)} of {_gigabytes(self.capacity)}"

    def check(self) -> None:
        if self.peak <= (1 + _MOST_ERROR) * self.capacity:
            return
        advice = "No settings would fit. Use a smaller model, or more devices with shard=true."
        for words, peak in self._ways_to_save():
            if peak <= self.capacity / (1 + _MOST_ERROR / 2):
                advice = f"It would need about {_gigabytes(peak)} with {words}"
                break
        raise OutOfMemory(f"This run cannot fit the device's memory: it needs {self}. {advice}")

    def _ways_to_save(self) -> Iterator[tuple[str, float]]:
        """The flags of each way and its peak. Those that change the result least come first."""
        settings, free = self._kind.settings, [{"micro_batch_size": 1}]
        if self._kind.model.backbone.supports_gradient_checkpointing:
            free.append({"gradient_checkpointing": True})
        halvings = range(1, (settings.max_length // _SHORTEST_ADVISED).bit_length())
        shorter = [{"max_length": settings.max_length >> times} for times in halvings]
        if self._trains_all:
            yield from self._each_more(self._footprint, [], [*free, {"optimizer": "adamw8bit"}])
        footprint, flags = (self._trains_all and self._with_lora()) or (self._footprint, [])
        yield from self._each_more(footprint, flags, [{}, *free, {"quantize": "4bit"}, *shorter])

    def _each_more(
        self, footprint: Footprint, flags: list[str], steps: Sequence[dict[str, Any]]
    ) -> Iterator[tuple[str, float]]:
        """Takes the `steps` one on top of the other, and passes over those that save nothing."""
        changes: dict[str, Any] = {}
        for step in steps:
            if not step or self._peak(footprint, changes | step) < self._peak(footprint, changes):
                changes |= step
                sets = [f"--set {key}={str(value).lower()}" for key, value in changes.items()]
                yield " ".join([*flags, *sets]), self._peak(footprint, changes)

    def _with_lora(self) -> tuple[Footprint, list[str]] | None:
        lora: Strategy = find("lora").cls()
        try:
            combined = Combination({**self._strategy.by_name, "lora": lora})
            lora.accept(self._kind.model, self._kind.settings)
        except UserError:
            return None
        footprint = Footprint(self._kind, [*self._parts, lora], False, self._device)
        return footprint, [f"--strategy {'+'.join(combined.names)}"]

    def _peak(self, footprint: Footprint, changes: dict[str, Any]) -> float:
        settings = self._kind.settings.model_copy(update=changes)
        return footprint.peak(settings, self._precision, self._processes.size)


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
