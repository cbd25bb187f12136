"""The Pareto front: the points that no other beats on both of two measures."""

from collections.abc import Sequence
from dataclasses import dataclass

from clbench.reporting.intervals import Estimate


@dataclass(frozen=True)
class Point:
    name: str
    x: Estimate
    y: Estimate
    highlight: str = ""
    """A word for a point that stands out, such as "yours"."""
    aside: str = ""
    """A word for a point that may not be on the front, such as "reference"."""


def front(points: Sequence[Point], x_sign: int, y_sign: int) -> list[Point]:
    """From the best x to the best y. A sign is 1 where higher is better, and -1 where lower is."""

    def merit(point: Point) -> tuple[float, float]:
        return x_sign * point.x.mean, y_sign * point.y.mean

    best: list[Point] = []
    for point in sorted((point for point in points if not point.aside), key=merit, reverse=True):
        if not best or merit(point)[1] > merit(best[-1])[1] or merit(point) == merit(best[-1]):
            best.append(point)
    return best
