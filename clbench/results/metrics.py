"""The continual-learning metrics. `matrix[i][j]` is the score on task j after training on task i."""

from collections.abc import Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float]]


def final_accuracy(matrix: Matrix) -> float:
    return fmean(matrix[-1])


def average_accuracy(matrix: Matrix) -> float:
    return fmean(fmean(row[: i + 1]) for i, row in enumerate(matrix))


def forgetting(matrix: Matrix) -> float | None:
    """How far each earlier task ends below the best that it reached before the last task."""
    drops = [max(row[j] for row in matrix[j:-1]) - matrix[-1][j] for j in range(len(matrix) - 1)]
    return fmean(drops) if drops else None


def backward_transfer(matrix: Matrix) -> float | None:
    changes = [matrix[-1][j] - matrix[j][j] for j in range(len(matrix) - 1)]
    return fmean(changes) if changes else None


def just_trained_accuracy(final: float, transfer: float | None, tasks: int) -> float:
    """The mean of the diagonal, from the `final` accuracy and backward `transfer` over that many `tasks`."""
    # Backward transfer is the last row minus the diagonal, over all tasks but the last.
    return final - (transfer or 0) * (1 - 1 / tasks)
