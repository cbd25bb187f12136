"""A Gaussian summary of features, which stands in for data that may not be kept."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from clbench import UserError

Key = tuple[int, ...]


class GroupStatistics(nn.Module):
    """The running mean of each group of features, and one covariance within groups."""

    counts: Tensor
    means: Tensor
    scatter: Tensor

    def __init__(self, width: int, with_covariance: bool = True) -> None:
        super().__init__()
        self.keys: list[Key] = []
        self.register_buffer("counts", torch.zeros(0))
        self.register_buffer("means", torch.zeros(0, width))
        self.register_buffer("scatter", torch.zeros(width, width) if with_covariance else None)

    @torch.no_grad()
    def update(self, features: Tensor, keys: Sequence[Key]) -> None:
        """Welford's update, row by row for the means and in one product for the covariance."""
        deviations = []
        for feature, key in zip(features.float(), keys, strict=True):
            group = self._group(key)
            self.counts[group] += 1
            deviation = feature - self.means[group]
            self.means[group] += deviation / self.counts[group]
            deviations.append(deviation * (1 - 1 / self.counts[group]).sqrt())
        if self.scatter is not None:
            stacked = torch.stack(deviations)
            self.scatter.addmm_(stacked.T, stacked)

    def covariance(self, shrinkage: float) -> Tensor:
        """Shrunk towards a sphere of the same mean variance, which makes it invertible."""
        covariance = self.scatter.cpu().double() / self.counts.sum().item()  # Some devices have no float64.
        variance = covariance.diagonal().mean().clamp_min(1e-12)
        return (1 - shrinkage) * covariance + shrinkage * variance * torch.eye(len(covariance)).to(covariance)

    def sampler(self, shrinkage: float) -> Callable[[int], tuple[Tensor, Tensor]]:
        """Draws that many features with their groups, which come as often as they were seen."""
        spread = torch.linalg.cholesky(self.covariance(shrinkage)).T.to(self.means)

        def sample(count: int) -> tuple[Tensor, Tensor]:
            groups = self.counts.multinomial(count, replacement=True)
            means = self.means[groups]
            return means + torch.randn_like(means) @ spread, groups

        return sample

    def redact(self, fewest_rows: int, *by_group: Tensor) -> list[int]:
        """Leaves only means of enough rows, and no scatter. Returns the classes of the rare groups.

        The rare groups all get the mean of their rows together if those are enough, and otherwise the mean
        of the other groups' rows. `by_group` are tensors that are linear in the means, and get the same.
        """
        rare = self.counts < fewest_rows
        pooled = rare if self.counts[rare].sum() >= fewest_rows else ~rare
        if not pooled.any():
            raise UserError(
                f"This run cannot be exported: one of its tasks has fewer than {fewest_rows} training "
                "rows, and the statistics that the classifier needs would give their words away."
            )
        shares = self.counts[pooled] / self.counts[pooled].sum()
        for rows in (self.means, *by_group):
            rows[rare] = shares @ rows[pooled]
        self.register_buffer("scatter", None)
        return [number for key, is_rare in zip(self.keys, rare, strict=True) if is_rare for number in key]

    def _group(self, key: Key) -> int:
        if key not in self.keys:
            self.keys.append(key)
            self.counts = nn.functional.pad(self.counts, (0, 1))
            self.means = nn.functional.pad(self.means, (0, 0, 0, 1))
        return self.keys.index(key)

    def get_extra_state(self) -> list[Key]:
        return self.keys

    def set_extra_state(self, state: list[list[int]]) -> None:
        self.keys = [tuple(key) for key in state]


def membership(groups: Sequence[Sequence[int]], classes: int, device: torch.device) -> Tensor:
    """[groups, classes]: True where the class is right for the group."""
    return torch.tensor([[number in group for number in range(classes)] for group in groups], device=device)
