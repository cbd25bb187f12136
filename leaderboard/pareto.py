"""The Pareto front: the rows that no other row beats on both of two measures."""

from collections.abc import Sequence
from dataclasses import dataclass

from clbench.boards.intervals import Estimate
from clbench.boards.rows import BoardRow


@dataclass(frozen=True)
class Point:
    row: BoardRow
    x: Estimate
    y: Estimate


def front(points: Sequence[Point], x_sign: int, y_sign: int) -> list[Point]:
    """From the best x to the best y. A sign is 1 where higher is better, and -1 where lower is."""

    def merit(point: Point) -> tuple[float, float]:
        return x_sign * point.x.mean, y_sign * point.y.mean

    best: list[Point] = []
    for point in sorted(points, key=merit, reverse=True):
        if not best or merit(point)[1] > merit(best[-1])[1] or merit(point) == merit(best[-1]):
            best.append(point)
    return best
