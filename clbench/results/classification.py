"""Results of classification."""

from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from . import metrics
from .schema import Record, Result
from .table import Table, number


class Truth(Record):
    """The right answers of one task's scored rows."""

    labels: dict[str, list[int]]
    """Each label with the classes that meet it."""
    rows: list[int] = Field(min_length=1)
    """Each row's label, by its position in `labels`."""

    def hits(self, predictions: list[int]) -> list[bool]:
        right = list(self.labels.values())
        return [predicted in right[label] for predicted, label in zip(predictions, self.rows, strict=True)]

    def accuracy(self, predictions: list[int]) -> float:
        return 100 * fmean(self.hits(predictions))


class Predictions(Record):
    """The class predicted for each of one task's rows, under one stage of the model."""

    task_agnostic: list[int] | None
    task_aware: list[int]


class AccuracyMetrics(Record):
    avg_acc: float | None = None
    fa: float | None = None
    fm: float | None = None
    bwt: float | None = None

    @classmethod
    def of(cls, matrix: metrics.Matrix) -> "AccuracyMetrics":
        if not all(matrix):
            return cls()
        return cls(
            avg_acc=metrics.average_accuracy(matrix),
            fa=metrics.final_accuracy(matrix),
            fm=metrics.forgetting(matrix),
            bwt=metrics.backward_transfer(matrix),
        )

    def cells(self) -> dict[str, str]:
        values = {"AvgAcc": self.avg_acc, "FA": self.fa, "FM": self.fm, "BWT": self.bwt}
        return {name: number(value) for name, value in values.items()}


class ClassificationMetrics(AccuracyMetrics):
    """Task-agnostic, with the task-aware ones inside."""

    task_aware: AccuracyMetrics


class ClassificationResult(Result):
    """Matrices have a row after each task and a column per task; the cells of unseen tasks are null."""

    kind: Literal["classification"]
    metrics: ClassificationMetrics
    matrices: dict[str, list[list[float | None]]]
    scores: list[dict[str, Predictions]]
    classes: list[str]
    truth: dict[str, Truth]

    @model_validator(mode="after")
    def _whole(self) -> Self:
        expected = [self.tasks[: done + 1] for done in range(len(self.tasks))]
        if [list(stage) for stage in self.scores] != expected or list(self.truth) != self.tasks:
            raise ValueError("its scores do not cover its tasks")
        return self

    @classmethod
    def from_scores(cls, **fields: Any) -> Result:
        truth = {task: Truth.model_validate(answers) for task, answers in fields["truth"].items()}
        stages = [{task: Predictions.model_validate(p) for task, p in s.items()} for s in fields["scores"]]
        agnostic, aware = (
            [
                [truth[task].accuracy(rows) for task, p in s.items() if (rows := getattr(p, view))]
                for s in stages
            ]
            for view in ("task_agnostic", "task_aware")
        )
        matrices = {"accuracy": agnostic, "task_aware_accuracy": aware}
        return cls(
            **fields,
            matrices={name: _square(matrix) for name, matrix in matrices.items()},
            metrics=ClassificationMetrics(
                **AccuracyMetrics.of(agnostic).model_dump(), task_aware=AccuracyMetrics.of(aware)
            ),
        )

    def tables(self) -> list[Table]:
        views = {"task-agnostic": self.metrics, "task-aware": self.metrics.task_aware}
        summary = [[view, *values.cells().values()] for view, values in views.items()]
        return [
            self._matrix_table("Accuracy, task-agnostic (%)", "accuracy"),
            self._matrix_table("Accuracy, task-aware (%)", "task_aware_accuracy"),
            Table("Metrics (%)", ["", *self.metrics.cells()], summary),
        ]

    def _matrix_table(self, title: str, name: str) -> Table:
        rows = [
            [f"after {t}", *map(number, row)] for t, row in zip(self.tasks, self.matrices[name], strict=True)
        ]
        return Table(title, ["", *self.tasks], rows, {(j, j + 1) for j in range(len(self.tasks))})

    def headline(self) -> dict[str, str]:
        aware = {f"{name}, task-aware": cell for name, cell in self.metrics.task_aware.cells().items()}
        return self.metrics.cells() | aware

    def final_errors(self) -> dict[str, list[float]]:
        return {
            task: [float(not hit) for hit in self.truth[task].hits(predictions.task_agnostic)]
            for task, predictions in self.scores[-1].items()
            if predictions.task_agnostic
        }


def _square(matrix: list[list[float]]) -> list[list[float | None]]:
    return [[*row, *[None] * (len(matrix) - len(row))] for row in matrix]
