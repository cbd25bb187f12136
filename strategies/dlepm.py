"""Dynamic LoRA experts with prototype-ensemble matching (DLEPM).

As printed, the router and the head only ever see the current task, and so send everything to it. The default
form trains each expert alone, then refits router and head on features drawn from stored class statistics.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from clbench import Context, Examples, Inputs, Model, Output, Phase, TaskInfo

from .parts.frozen import steady_embedding
from .parts.lora_bank import LoraSettings
from .parts.lora_stack import LoraStack
from .parts.statistics import GroupStatistics, membership

_ROUTER_WIDTH = 128
_CALIBRATION_BATCH = 256
_CALIBRATION_LR = 3e-3
_CALIBRATION_SHRINKAGE = 0.1


class DlepmSettings(LoraSettings):
    temperature: float = Field(0.8, gt=0, description="τ of the router's softmax.")
    prototype_weight: float = Field(0.5, ge=0, le=1, description="λ in λ·cosine + (1 − λ)·logit.")
    calibration_steps: int = Field(500, gt=0, description="Steps that refit router and head after a task.")
    literal: bool = Field(False, description="The paper as printed: no calibration.")
    routing: bool = Field(True, description="False weighs the experts equally.")
    prototypes: bool = Field(True, description="False predicts from the logits alone.")


class Router(nn.Module):
    def __init__(self, width: int, temperature: float) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(width, _ROUTER_WIDTH), nn.GELU())
        self.outputs = nn.ModuleList()
        self.temperature = temperature

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.hidden(features)
        return torch.cat([output(hidden) for output in self.outputs], -1) / self.temperature


class Dlepm(LoraStack):
    """A LoRA expert per task, mixed for each example by a router, with class prototypes in the prediction."""

    Settings = DlepmSettings
    settings: DlepmSettings
    incompatible: ClassVar = dict.fromkeys(("joint", "replay"), "each of its experts learns one task")

    def __init__(self, settings: DlepmSettings | None = None) -> None:
        super().__init__(settings)
        self._calibrated = not self.settings.literal
        self._experts_train_alone = self._calibrated and self.settings.routing
        self.traits = replace(self.traits, task_id="optional" if self._experts_train_alone else "ignored")

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        return {"mask_classes": self._calibrated} | ({"lr": 2e-3} if preset == "quick" else {})

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index == 0:
            self.router = Router(model.width, self.settings.temperature)
            # Both are keyed by (task, *classes). The frozen means are the prototypes.
            self.frozen = GroupStatistics(model.width, with_covariance=self._experts_train_alone)
            self.adapted = GroupStatistics(model.width, with_covariance=self._calibrated)
        self.bank.add(model)
        self.router.outputs.append(nn.Linear(_ROUTER_WIDTH, 1))

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        router = self.router.parameters() if self.settings.literal and self.settings.routing else ()
        return [Phase([*self.bank.newest_parameters(), *model.head.parameters(), *router])]

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        features, shares = self._mixed_features(model, inputs, task_id)
        logits = model.head(features)
        if self.settings.prototypes and not self.training:
            weight = self.settings.prototype_weight
            logits = weight * self._cosines(features, logits.shape[1]) + (1 - weight) * logits
        return Output(logits, features, routing=shares)

    def _mixed_features(
        self, model: Model, inputs: Inputs, task_id: int | None
    ) -> tuple[Tensor, Tensor | None]:
        experts = len(self.bank.names)
        if self._experts_train_alone and task_id is not None:
            self.bank.use([task_id])
            return model.embed(inputs), None
        if self.settings.routing:
            shares = self.router(self._frozen_features(model, inputs)).softmax(-1)
        else:
            shares = torch.full((len(inputs.input_ids), experts), 1 / experts, device=inputs.input_ids.device)
        self.bank.use(range(experts), shares)
        return model.embed(inputs), shares

    def _frozen_features(self, model: Model, inputs: Inputs) -> Tensor:
        self.bank.use([])
        return steady_embedding(model, inputs)

    def _cosines(self, features: Tensor, classes: int) -> Tensor:
        """To each class's prototype: the mean frozen embedding of its rows, over all tasks."""
        members = membership([key[1:] for key in self.frozen.keys], classes, features.device)
        prototypes = members.T.float() @ (self.frozen.means * self.frozen.counts[:, None])
        return nn.functional.normalize(features) @ nn.functional.normalize(prototypes).T

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        for batch in ctx.batches(data):
            keys = [(ctx.task.index, *example.classes) for example in batch.examples]
            self.frozen.update(self._frozen_features(model, batch.inputs), keys)
            if self._calibrated:
                with torch.no_grad():
                    self.adapted.update(self._mixed_features(model, batch.inputs, ctx.task.index)[0], keys)
        if self._calibrated:
            self._refit(model.head, self.adapted, lambda key: key[1:], ctx.task.classes_seen)
        if self._experts_train_alone:
            self._refit(self.router, self.frozen, lambda key: key[:1], ctx.task.index + 1)

    def _refit(
        self, module: nn.Module, statistics: GroupStatistics, right: Callable[[Any], Any], outputs: int
    ) -> None:
        """Trains `module` on Gaussian stand-ins for every task's features, all tasks equally often."""
        device = statistics.means.device
        targets = membership([right(key) for key in statistics.keys], outputs, device)
        tasks = torch.tensor([key[0] for key in statistics.keys], device=device)
        frequency = statistics.counts / tasks.bincount(statistics.counts)[tasks]
        spread = torch.linalg.cholesky(statistics.covariance(_CALIBRATION_SHRINKAGE)).float().T
        steps = self.settings.calibration_steps
        optimizer = torch.optim.Adam(module.requires_grad_().parameters(), _CALIBRATION_LR)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in range(steps):
            groups = frequency.multinomial(_CALIBRATION_BATCH, replacement=True)
            means = statistics.means[groups]
            logits = module(means + torch.randn_like(means) @ spread)
            loss = logits.logsumexp(-1) - logits.masked_fill(~targets[groups], -torch.inf).logsumexp(-1)
            optimizer.zero_grad()
            loss.mean().backward()
            optimizer.step()
            schedule.step()
