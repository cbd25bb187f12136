"""Dynamic LoRA experts with prototype-ensemble matching (DLEPM).

As printed, the router and the head only ever see the current task, and so send everything to it. The default
form trains each expert alone, then refits router and head on features drawn from stored class statistics.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from clbench import Context, Examples, Inputs, Model, Output, Phase, TaskInfo, Traits, UserError

from .parts.lora_bank import LoraSettings
from .parts.lora_stack import LoraStack
from .parts.statistics import GroupStatistics, membership

_ROUTER_WIDTH = 128
_CALIBRATION_BATCH = 256
_CALIBRATION_LR = 3e-3
_CALIBRATION_SHRINKAGE = 0.2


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
    """Trains a LoRA expert for each task. By default a router mixes them, and class prototypes help."""

    full_name = "Dynamic LoRA experts"
    family = "experts and prototypes"
    version = 1
    Settings = DlepmSettings
    settings: DlepmSettings
    traits = Traits(kinds=("classification",), grows=True)
    incompatible: ClassVar = {
        **dict.fromkeys(("joint", "replay"), "each of its experts learns one task"),
        "generation": "its router is fitted to class statistics, and answers have no classes. Try `experts`",
    }

    def __init__(self, settings: DlepmSettings | None = None) -> None:
        super().__init__(settings)
        # For each task, its features without and with the experts. The frozen means are the prototypes.
        self.frozen: Any = nn.ModuleList()
        self.adapted: Any = nn.ModuleList()
        self._calibrated = not self.settings.literal
        self._experts_train_alone = self._calibrated and self.settings.routing
        self.traits = replace(self.traits, task_id="optional" if self._experts_train_alone else "ignored")

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        return {"mask_classes": self._calibrated} | ({"lr": 3e-3} if preset == "quick" else {})

    def search(self, kind: str) -> Mapping[str, Any]:
        """A head that is not refitted forgets less at low rates."""
        return {} if self._calibrated else {"lr": (1e-5, 1e-2)}

    def accept(self, model: Model, settings: Any) -> None:
        super().accept(model, settings)
        if getattr(model.backbone.config, "share_att_key", False):
            raise UserError(
                "dlepm mixes adapters for each text, but this model also passes its position table, "
                "which all texts share, through them. Use experts, lora or another model."
            )

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index == 0:
            self.router = Router(model.width, self.settings.temperature)
        self.bank.add(model)
        self.frozen.append(GroupStatistics(model.width, with_covariance=self._experts_train_alone))
        self.adapted.append(GroupStatistics(model.width, with_covariance=self._calibrated))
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
            return self.bank.embed(model, inputs, task_id), None
        if self.settings.routing:
            shares = self.router(self._frozen_features(model, inputs)).softmax(-1)
        else:
            shares = torch.full((len(inputs.input_ids), experts), 1 / experts, device=inputs.input_ids.device)
        if experts == 1:
            return self.bank.embed(model, inputs, 0), shares
        self.bank.use(range(experts), shares)
        return model.embed(inputs), shares

    def _frozen_features(self, model: Model, inputs: Inputs) -> Tensor:
        self.bank.use([])
        return model.embed_frozen(inputs)

    def _cosines(self, features: Tensor, classes: int) -> Tensor:
        """To each class's prototype: the mean frozen embedding of its rows, over all tasks."""
        labels = [key for task in self.frozen for key in task.keys]
        sums = torch.cat([task.means * task.counts[:, None] for task in self.frozen])
        prototypes = membership(labels, classes, features.device).T.float() @ sums
        return nn.functional.normalize(features) @ nn.functional.normalize(prototypes).T

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        for batch in ctx.batches(data):
            labels = [example.classes for example in batch.examples]
            self.frozen[-1].update(self._frozen_features(model, batch.inputs), labels)
            if self._calibrated:
                with torch.no_grad():
                    self.adapted[-1].update(
                        self._mixed_features(model, batch.inputs, ctx.task.index)[0], labels
                    )
        if self._calibrated:
            self._refit(model.head, self.adapted, [task.keys for task in self.adapted], ctx.task.classes_seen)
        if self._experts_train_alone:
            own_expert = [[(number,)] * len(task.keys) for number, task in enumerate(self.frozen)]
            self._refit(self.router, self.frozen, own_expert, len(own_expert))

    def before_export(self, fewest_rows: int) -> list[int]:
        return [
            number
            for task in (*self.frozen, *self.adapted)
            if task.keys
            for number in task.redact(fewest_rows)
        ]

    def _refit(self, module: nn.Module, tasks: list[GroupStatistics], right: list[Any], outputs: int) -> None:
        """Trains `module` on Gaussian stand-ins for the tasks' features. `right` is by task and label."""
        targets = [membership(by_label, outputs, tasks[0].means.device) for by_label in right]
        samplers = [task.sampler(_CALIBRATION_SHRINKAGE) for task in tasks]
        steps, rows = self.settings.calibration_steps, math.ceil(_CALIBRATION_BATCH / len(tasks))
        optimizer = torch.optim.Adam(module.requires_grad_().parameters(), _CALIBRATION_LR)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in range(steps):
            features, labels = zip(*(sample(rows) for sample in samplers), strict=True)
            wrong = ~torch.cat([target[drawn] for target, drawn in zip(targets, labels, strict=True)])
            logits = module(torch.cat(features))
            loss = logits.logsumexp(-1) - logits.masked_fill(wrong, -torch.inf).logsumexp(-1)
            optimizer.zero_grad()
            loss.mean().backward()
            optimizer.step()
            schedule.step()
