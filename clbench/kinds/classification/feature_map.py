"""A two-dimensional map of the final features."""

import torch
from torch import Tensor

MAPPED_ROWS = 600
"""Shared among the tasks. More would only crowd a plot and swell the result."""


def two_dimensions(features: list[Tensor]) -> list[tuple[float, float]]:
    from sklearn.manifold import TSNE  # Slow to import, and language modelling does not need it.

    points = torch.stack(features).float().cpu()
    if len(points.unique(dim=0)) < 3:
        return [(0.0, 0.0)] * len(points)
    tsne = TSNE(perplexity=min(30, len(points) / 3), max_iter=500, random_state=0)
    return [(round(x, 2), round(y, 2)) for x, y in tsne.fit_transform(points.numpy()).tolist()]
