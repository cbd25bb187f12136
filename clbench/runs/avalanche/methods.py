"""Avalanche's methods as strategies: their settings, and what each keeps. Defaults are Avalanche's."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from pydantic import Field
from torch import Tensor

from clbench.config.errors import UserError
from clbench.kinds.base import Kind
from clbench.runs.avalanche.base import AvalancheMethod, StoringMethod
from clbench.strategy.base import StrategySettings

PREFIX = "avalanche:"


class Naive(AvalancheMethod):
    """Trains plainly in Avalanche's loop, as the baseline of its other methods."""

    full_name = "Fine-tuning (Avalanche)"
    family = "plain training"


class LwfSettings(StrategySettings):
    alpha: float = Field(1.0, gt=0, description="Weight of the distillation loss.")
    temperature: float = Field(2.0, gt=0, description="Softens both models' predictions.")


class Lwf(AvalancheMethod):
    """Distils the last task's model on the new task's rows."""

    full_name = "Learning without forgetting (Avalanche)"
    family = "regularisation"
    Settings = LwfSettings

    def make_plugin(self, plugins: Any, kind: Kind) -> Any:
        return plugins.LwFPlugin(self.settings.alpha, self.settings.temperature)

    def kept_tensors(self) -> Iterable[Tensor]:
        return self.plugin.lwf.prev_model.parameters()


class MasSettings(StrategySettings):
    strength: float = Field(1.0, gt=0, description="λ in λ·Σ Ω·(θ − θ*)².")
    alpha: float = Field(0.5, ge=0, le=1, description="Share of the old importance in the new.")


class Mas(AvalancheMethod):
    """Holds the weights to which the output is most sensitive."""

    full_name = "Memory aware synapses (Avalanche)"
    family = "regularisation"
    Settings = MasSettings

    def make_plugin(self, plugins: Any, kind: Kind) -> Any:
        return plugins.MASPlugin(self.settings.strength, self.settings.alpha)

    def kept_tensors(self) -> Iterable[Tensor]:
        return _tensors(self.plugin.params, self.plugin.importance)


class RwalkSettings(StrategySettings):
    strength: float = Field(0.1, gt=0, description="Weight of the penalty.")
    alpha: float = Field(0.9, gt=0, le=1, description="Share of the newest step in the running Fisher.")
    interval: int = Field(10, gt=0, description="Steps between updates of the path scores.")


class Rwalk(AvalancheMethod):
    """Holds each weight by a running Fisher, and by how much its path lowered the loss."""

    full_name = "Riemannian walk (Avalanche)"
    family = "regularisation"
    Settings = RwalkSettings

    def make_plugin(self, plugins: Any, kind: Kind) -> Any:
        steps = kind.settings.epochs * math.ceil(len(kind.tasks[0].train) / kind.settings.batch_size)
        if steps < self.settings.interval:
            raise UserError(
                f"The first task has {steps} steps, so RWalk would never score a path and would "
                f"divide by zero. Set {PREFIX}rwalk.interval to at most that, or train for more steps."
            )
        return plugins.RWalkPlugin(self.settings.strength, self.settings.alpha, self.settings.interval)

    def kept_tensors(self) -> Iterable[Tensor]:
        plugin = self.plugin
        return _tensors(plugin.exp_params, plugin.exp_importance, plugin.exp_scores, plugin.exp_penalties)


class BufferSettings(StrategySettings):
    capacity: int = Field(200, gt=0, description="Examples in the buffer, over all tasks.")


class Agem(StoringMethod):
    """Projects a gradient that would raise the loss on stored examples."""

    full_name = "Averaged gradient episodic memory (Avalanche)"
    family = "replay"
    Settings = BufferSettings

    def make_plugin(self, plugins: Any, kind: Kind) -> Any:
        if self.settings.capacity < (tasks := len(kind.tasks)):
            raise UserError(f"A-GEM needs a row of each task: set {PREFIX}agem.capacity to {tasks} or more.")
        return plugins.AGEMPlugin(self.settings.capacity // tasks, max(kind.settings.batch_size, tasks))

    def kept_rows(self) -> Iterable[Sequence[Any]]:
        return _rows(*self.plugin.buffers)


class DerppSettings(BufferSettings):
    alpha: float = Field(0.1, gt=0, description="Weight of the loss on stored logits.")
    beta: float = Field(0.5, ge=0, description="Weight of the loss on stored labels; 0 gives DER.")


class Derpp(StoringMethod):
    """Replays stored examples with their labels and their old logits."""

    full_name = "Dark experience replay (Avalanche)"
    family = "replay"
    Settings = DerppSettings
    needs_all_logits = True  # Stored logits must keep their width.

    def make_trainer(self, kind: Kind, **common: Any) -> Any:
        settings, der = self.settings, import_module("avalanche.training").DER
        return der(mem_size=settings.capacity, alpha=settings.alpha, beta=settings.beta, **common)

    def prepare(self) -> None:
        # Avalanche's DER silently replays nothing from a buffer that is smaller than its batch.
        stored = len(self.trainer.storage_policy.buffer)
        self.trainer.batch_size_mem = max(min(self.trainer.train_mb_size, stored), 1)

    def kept_rows(self) -> Iterable[Sequence[Any]]:
        return _rows(self.trainer.storage_policy.buffer)

    def kept_tensors(self) -> Iterable[Tensor]:
        return [logits for *_, logits in self.kept_rows()]


METHODS: dict[str, type[AvalancheMethod]] = {
    PREFIX + method.__name__.lower(): method for method in (Naive, Lwf, Mas, Rwalk, Agem, Derpp)
}
_SPELLINGS = {"der": "derpp", "der++": "derpp", "synapticintelligence": "si"}
_REFUSED = {
    "si": "on a CPU it keeps the live weights where it should keep a copy, so its penalty is always zero",
    "gem": "it needs a solver for quadratic programs, which the extra does not install",
}


def standard_name(wanted: str) -> str:
    """The key in `METHODS` for a spelling such as `avalanche:LwF` or `avalanche:A-GEM`."""
    name = re.sub(r"[-_ ]", "", wanted.lower().removeprefix(PREFIX))
    name = _SPELLINGS.get(name, name)
    if name in _REFUSED:
        raise UserError(f"'{wanted}' is refused: {_REFUSED[name]}.")
    if PREFIX + name not in METHODS:
        raise UserError(f"The bridge has no Avalanche method '{wanted}'. It has: {', '.join(METHODS)}.")
    return PREFIX + name


def _tensors(*by_name: Mapping[str, Any]) -> list[Tensor]:
    return [value.data for values in by_name for value in values.values()]


def _rows(*datasets: Any) -> Iterator[Sequence[Any]]:
    return (dataset[row] for dataset in datasets for row in range(len(dataset)))
