"""A closed-form router: each label of each task is a Gaussian over frozen features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .statistics import GroupStatistics


class TaskDensity(nn.Module):
    """One task's Gaussians: a mean for each label, and a covariance that they share."""

    whitening: Tensor
    directions: Tensor
    offsets: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.statistics = GroupStatistics(width)
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("directions", torch.zeros(0, width))
        self.register_buffer("offsets", torch.zeros(0))

    @property
    def rows(self) -> float:
        return self.statistics.counts.sum().item()

    def forward(self, features: Tensor) -> Tensor:
        """[rows, labels]: log densities, up to a constant that is the same for all tasks."""
        with torch.autocast(features.device.type, enabled=False):  # bf16 would round the gaps away.
            distances = torch.cdist(features @ self.whitening, self.statistics.means @ self.whitening)
        return self.whitening.diagonal().log().sum() - distances.square() / 2

    def freeze_label_scores(self) -> None:
        """Keeps the labels' probabilities as they now are, whatever later tasks do to the covariance."""
        means = self.statistics.means @ self.whitening
        if self.rows == len(means):  # One row for each label shows no spread, and would give certainty.
            means = torch.zeros_like(means)
        self.directions, self.offsets = means @ self.whitening.T, -means.square().sum(1) / 2

    def redact(self, fewest_rows: int) -> list[int]:
        """See `GroupStatistics.redact`. The label scores would reveal the means too."""
        rare = self.statistics.counts < fewest_rows
        classes = self.statistics.redact(fewest_rows, self.directions)
        self.offsets[rare] = -(self.directions * self.statistics.means).sum(1)[rare] / 2
        return classes

    def label_log_probs(self, features: Tensor) -> Tensor:
        """[rows, labels]: log probabilities, given the task."""
        with torch.autocast(features.device.type, enabled=False):
            return nn.functional.linear(features, self.directions, self.offsets).log_softmax(1)


def fit_covariances(tasks: Sequence[TaskDensity], shrinkage: float, pooled_rows: float) -> None:
    """Each task's covariance is that of its own rows and of `pooled_rows` more, spread as all tasks' are.

    So a small task, whose own estimate is poor, leans more on the others (Friedman 1989).
    """

    def scatter(task: TaskDensity) -> Tensor:
        return task.rows * task.statistics.covariance(shrinkage)

    pooled = sum(map(scatter, tasks)) / sum(task.rows for task in tasks)
    for task in tasks:
        covariance = (scatter(task) + pooled_rows * pooled) / (task.rows + pooled_rows)
        task.whitening.copy_(torch.linalg.cholesky(covariance).inverse().T)
