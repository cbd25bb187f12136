"""The continual-learning metrics. `matrix[i][j]` is the score on task j after training on task i.

A cell that was not scored is None. Only a task without questions is None on the diagonal or in the last row.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float | None]]


def _scored(cells: Iterable[float | None]) -> list[float]:
    return [cell for cell in cells if cell is not None]


def final_accuracy(matrix: Matrix) -> float:
    return fmean(_scored(matrix[-1]))


def average_accuracy(matrix: Matrix, whole_stages: Sequence[int] | None = None) -> float:
    """Over the rows of `whole_stages`, which count from 1, or else over all."""
    stages = whole_stages or range(1, len(matrix) + 1)
    return fmean(map(fmean, filter(None, (_scored(matrix[done - 1][:done]) for done in stages))))


def _histories(matrix: Matrix) -> list[list[float]]:
    """For each task but the last, its scores from when it was just trained to the end."""
    return [_scored(row[j] for row in matrix[j:]) for j in range(len(matrix) - 1) if matrix[j][j] is not None]


def forgetting(matrix: Matrix) -> float | None:
    """How far each earlier task ends below the best score that it has from before the last task."""
    drops = [max(scores[:-1]) - scores[-1] for scores in _histories(matrix)]
    return fmean(drops) if drops else None


def backward_transfer(matrix: Matrix) -> float | None:
    changes = [scores[-1] - scores[0] for scores in _histories(matrix)]
    return fmean(changes) if changes else None


def just_trained_accuracy(final: float, transfer: float | None, tasks: int) -> float:
    """The mean of the diagonal, from the `final` accuracy and backward `transfer` over that many `tasks`."""
    # Backward transfer is the last row minus the diagonal, over all tasks but the last.
    return final - (transfer or 0) * (1 - 1 / tasks)
