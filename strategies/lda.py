"""Linear discriminant analysis on frozen features."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field

from clbench import (
    Context,
    Examples,
    Inputs,
    Model,
    Output,
    Phase,
    Strategy,
    StrategySettings,
    TaskInfo,
    Traits,
    UserError,
)

from .parts.statistics import GroupStatistics, membership


class LdaSettings(StrategySettings):
    shrinkage: float = Field(0.1, gt=0, le=1, description="How far the covariance is shrunk to a sphere.")


class Lda(Strategy):
    """Trains nothing, and tells classes apart by the statistics of the frozen model's features."""

    full_name = "Linear discriminant analysis"
    family = "experts and prototypes"
    version = 1
    Settings = LdaSettings
    settings: LdaSettings
    traits = Traits(kinds=("classification",))
    incompatible: ClassVar = dict.fromkeys(
        ("ewc", "finetune", "joint", "replay"), "it takes no gradient step"
    )

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"lr": None, "shrinkage": (0.003, 1.0)}

    def grow(self, model: Model, task: TaskInfo) -> None:
        if task.index == 0:
            self.statistics = GroupStatistics(model.width)

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        return []

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        features = model.embed_frozen(inputs)
        with torch.autocast(features.device.type, enabled=False):  # bf16 would round the gaps away.
            by_label = features @ self.directions + self.offsets
        # A label may be met by several classes, and a class by several labels.
        return Output((by_label[:, :, None] + self.log_membership).logsumexp(1), features)

    @torch.no_grad()
    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        statistics = self.statistics
        for batch in ctx.batches(data):
            statistics.update(
                model.embed_frozen(batch.inputs), [example.classes for example in batch.examples]
            )
        device, means = statistics.means.device, statistics.means.cpu().double().T
        directions = torch.linalg.solve(statistics.covariance(self.settings.shrinkage), means)
        members = membership(statistics.keys, ctx.task.classes_seen, device)
        self.directions = torch.nn.Buffer(directions.float().to(device))
        self.offsets = torch.nn.Buffer(-(directions * means).sum(0).float().to(device) / 2)
        self.log_membership = torch.nn.Buffer(members.float().log())

    def before_export(self, fewest_rows: int) -> list[int]:
        """A label's direction is all that predicts it, so a rare label is never predicted by the export."""
        rare = self.statistics.counts < fewest_rows
        if rare.all():
            raise UserError(
                f"This run cannot be exported: every label has fewer than {fewest_rows} training rows, "
                "and lda's class means would give their words away."
            )
        classes = self.statistics.redact(fewest_rows)
        # The offset is finite, so that a prediction within a task still falls on one of its classes.
        self.directions[:, rare], self.offsets[rare] = 0, -1e30
        self.statistics = GroupStatistics(0)  # Predictions need only the directions and offsets.
        return classes
