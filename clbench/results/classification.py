"""Results of classification."""

from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from . import metrics
from .record import Record
from .schema import Result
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

    def macro_f1(self, predictions: list[int]) -> float:
        """Over the labels that the rows have. Another task's class is a miss, but no false alarm."""
        label_of = {number: label for label, right in enumerate(self.labels.values()) for number in right}
        predicted = [
            label if hit else label_of.get(number, -1)
            for number, label, hit in zip(predictions, self.rows, self.hits(predictions), strict=True)
        ]
        # Not sklearn's, whose checks of its input would take most of the time of `clbench verify`.
        true, said = Counter(self.rows), Counter(predicted)
        agreed = Counter(label for label, guess in zip(self.rows, predicted, strict=True) if label == guess)
        return 100 * fmean(2 * agreed[label] / (true[label] + said[label]) for label in true)


class Predictions(Record):
    """The class predicted for each of one task's rows, under one stage of the model."""

    task_agnostic: list[int] | None
    task_aware: list[int]
    routing: list[float] | None = None
    """The mean share of each expert or prompt in these rows."""
    tsne: list[tuple[float, float]] | None = None
    """After the last task: where the first rows lie in one map of all tasks' features."""


class AccuracyMetrics(Record):
    avg_acc: float | None = None
    fa: float | None = None
    fm: float | None = None
    bwt: float | None = None
    macro_f1: float | None = None

    @classmethod
    def of(cls, matrix: metrics.Matrix, f1: metrics.Matrix) -> "AccuracyMetrics":
        if not all(matrix):
            return cls()
        return cls(
            avg_acc=metrics.average_accuracy(matrix),
            fa=metrics.final_accuracy(matrix),
            fm=metrics.forgetting(matrix),
            bwt=metrics.backward_transfer(matrix),
            macro_f1=fmean(f1[-1]),
        )

    def cells(self) -> dict[str, str]:
        values = {
            "AvgAcc": self.avg_acc,
            "FA": self.fa,
            "FM": self.fm,
            "BWT": self.bwt,
            "macro-F1": self.macro_f1,
        }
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
    headline_view: Literal["task_agnostic", "task_aware"]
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

        def matrix(view: str, score: Callable[[Truth, list[int]], float]) -> list[list[float]]:
            return [
                [score(truth[task], rows) for task, p in s.items() if (rows := getattr(p, view))]
                for s in stages
            ]

        found = {
            "accuracy": matrix("task_agnostic", Truth.accuracy),
            "macro_f1": matrix("task_agnostic", Truth.macro_f1),
            "task_aware_accuracy": matrix("task_aware", Truth.accuracy),
            "task_aware_macro_f1": matrix("task_aware", Truth.macro_f1),
        }
        matrices: dict[str, Any] = {name: _square(rows) for name, rows in found.items()}
        if routing := [predictions.routing for predictions in stages[-1].values() if predictions.routing]:
            matrices["routing"] = routing
        agnostic = AccuracyMetrics.of(found["accuracy"], found["macro_f1"])
        aware = AccuracyMetrics.of(found["task_aware_accuracy"], found["task_aware_macro_f1"])
        summary = ClassificationMetrics(**agnostic.model_dump(), task_aware=aware)
        return cls(**fields, matrices=matrices, metrics=summary)

    def tables(self) -> list[Table]:
        views = [
            ("task-agnostic", "accuracy", self.metrics),
            ("task-aware", "task_aware_accuracy", self.metrics.task_aware),
        ]
        if self.headline_view == "task_aware":
            views.reverse()
        tables = [
            self._matrix_table(f"Accuracy, {view} (%)", name) for view, name, of in views if of.fa is not None
        ]
        if routing := self.matrices.get("routing"):
            rows = [
                [task, *(f"{share:.1%}" for share in row)]
                for task, row in zip(self.tasks, routing, strict=True)
            ]
            tables.append(
                Table("Routing: share of each route", ["", *map(str, range(1, len(routing[0]) + 1))], rows)
            )
        summary = [[view, *values.cells().values()] for view, _, values in views]
        return [*tables, Table("Metrics (%)", ["", *self.metrics.cells()], summary)]

    def _headline_matrix(self) -> str:
        aware = self.headline_view == "task_aware" or self.metrics.fa is None
        return "task_aware_accuracy" if aware else "accuracy"

    def _matrix_table(self, title: str, name: str) -> Table:
        rows = [
            [f"after {t}", *map(number, row)] for t, row in zip(self.tasks, self.matrices[name], strict=True)
        ]
        return Table(title, ["", *self.tasks], rows, {(j, j + 1) for j in range(len(self.tasks))})

    def headline(self) -> dict[str, str]:
        agnostic = {f"{name}, task-agnostic": cell for name, cell in self.metrics.cells().items()}
        aware = {f"{name}, task-aware": cell for name, cell in self.metrics.task_aware.cells().items()}
        return aware | agnostic if self.headline_view == "task_aware" else agnostic | aware

    def final_errors(self) -> dict[str, list[float]]:
        return {
            task: [float(not hit) for hit in self.truth[task].hits(rows)]
            for task, predictions in self.scores[-1].items()
            if (rows := getattr(predictions, self.headline_view))
        }


def _square(matrix: list[list[float]]) -> list[list[float | None]]:
    return [[*row, *[None] * (len(matrix) - len(row))] for row in matrix]
