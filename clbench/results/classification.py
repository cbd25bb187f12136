"""Results of classification."""

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from clbench.config.views import TASK_AGNOSTIC, TASK_AWARE, View
from clbench.results import metrics
from clbench.results.outcome import Outcome, Samples, score
from clbench.results.record import Record
from clbench.results.schema import Draft, HeadlineView, Result, at_task_ends


class Truth(Record):
    """The right answers of one task's scored rows."""

    labels: dict[str, list[int]]
    """For each label, the classes that count as a right answer."""
    rows: list[int] = Field(min_length=1)
    """Each row's label, by its position in `labels`."""

    def hits(self, predictions: list[int]) -> list[bool]:
        right = list(self.labels.values())
        return [predicted in right[label] for predicted, label in zip(predictions, self.rows, strict=True)]

    def samples(self, predictions: list[int]) -> Samples:
        """In percent: 100 for a right answer, and 0 for a wrong one."""
        if len(predictions) != len(self.rows):
            raise ValueError("its scores do not cover its data")
        hits = np.frombuffer(bytes(self.hits(predictions)), np.uint8)
        return Samples(100 * hits, np.ones_like(hits), 100 * int(hits.sum()) / len(hits))

    def accuracy_by_guess(self) -> dict[int, float]:
        """For each class that is ever right, the share of rows on which it is."""
        right = list(self.labels.values())
        hits: Counter[int] = Counter()
        for label, count in Counter(self.rows).items():
            hits.update(dict.fromkeys(right[label], count))
        return {number: count / len(self.rows) for number, count in hits.items()}

    def accuracy(self, predictions: list[int]) -> float:
        return 100 * fmean(self.hits(predictions))

    def macro_f1(self, predictions: list[int]) -> float:
        """Over the labels that the rows have. Another task's class is a false negative only."""
        label_of = {number: label for label, right in enumerate(self.labels.values()) for number in right}
        predicted = [
            label if hit else label_of.get(number, -1)
            for number, label, hit in zip(predictions, self.rows, self.hits(predictions), strict=True)
        ]
        # sklearn's F1 is not used, because its input checks would take most of `clbench verify`'s time.
        true, said = Counter(self.rows), Counter(predicted)
        agreed = Counter(label for label, guess in zip(self.rows, predicted, strict=True) if label == guess)
        return 100 * fmean(2 * agreed[label] / (true[label] + said[label]) for label in true)


class Predictions(Record):
    """The class predicted for each of one task's rows, at one stage."""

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
    def of(
        cls, matrix: metrics.Matrix, f1: metrics.Matrix, whole_stages: list[int] | None
    ) -> "AccuracyMetrics":
        if None in matrix[-1]:
            return cls()
        return cls(
            avg_acc=metrics.average_accuracy(matrix, whole_stages),
            fa=metrics.final_accuracy(matrix),
            fm=metrics.forgetting(matrix),
            bwt=metrics.backward_transfer(matrix),
            macro_f1=metrics.final_accuracy(f1),
        )


class ClassificationMetrics(AccuracyMetrics):
    """The task-agnostic metrics, with the task-aware ones inside."""

    task_aware: AccuracyMetrics


class ClassificationResult(Result):
    """Matrices have a row for each stage and a column per task; cells that were not scored are null."""

    kind: Literal["classification"]
    metrics: ClassificationMetrics
    matrices: dict[str, list[list[float | None]]]
    scores: list[dict[str, Predictions]]
    headline_view: HeadlineView
    classes: list[str]
    truth: dict[str, Truth]

    per_example_fields: ClassVar = (*Result.per_example_fields, "truth")

    @model_validator(mode="after")
    def _scores_are_complete(self) -> Self:
        expected = [self._tasks_at(stage, stage.tasks_begun) for stage in self.stages]
        if [list(stage) for stage in self.scores] != expected or list(self.truth) != self.tasks:
            raise ValueError("its scores do not cover its tasks")
        return self

    @classmethod
    def from_scores(
        cls, draft: Draft, headline_view: HeadlineView, classes: list[str], truth: dict[str, Truth]
    ) -> Self:
        """Completes `draft`. The other arguments are the fields of those names."""
        stages = [{task: Predictions.model_validate(p) for task, p in s.items()} for s in draft.scores]

        def matrix(view: str, measure: Callable[[Truth, list[int]], float]) -> list[list[float | None]]:
            scored = (
                {task: measure(truth[task], rows) for task, p in s.items() if (rows := getattr(p, view))}
                for s in stages
            )
            return [list(map(row.get, truth)) for row in scored]

        matrices: dict[str, Any] = {
            "accuracy": matrix("task_agnostic", Truth.accuracy),
            "macro_f1": matrix("task_agnostic", Truth.macro_f1),
            "task_aware_accuracy": matrix("task_aware", Truth.accuracy),
            "task_aware_macro_f1": matrix("task_aware", Truth.macro_f1),
        }
        ends = {name: at_task_ends(draft.stages, rows) for name, rows in matrices.items()}
        if routing := [predictions.routing for predictions in stages[-1].values() if predictions.routing]:
            matrices["routing"] = routing
        agnostic = AccuracyMetrics.of(ends["accuracy"], ends["macro_f1"], draft.whole_stages)
        aware = AccuracyMetrics.of(
            ends["task_aware_accuracy"], ends["task_aware_macro_f1"], draft.whole_stages
        )
        summary = ClassificationMetrics(**agnostic.model_dump(), task_aware=aware)
        return cls(
            **draft.recorded(),
            matrices=matrices,
            metrics=summary,
            headline_view=headline_view,
            classes=classes,
            truth=truth,
        )

    def recomputed(self) -> Result:
        return self.from_scores(self, self.headline_view, self.classes, self.truth)

    def views(self) -> tuple[View, ...]:
        return (TASK_AWARE, TASK_AGNOSTIC) if self.headline_view == "task_aware" else super().views()

    def metrics_in(self, view: View) -> AccuracyMetrics:
        return self.metrics.task_aware if view.tells_task else self.metrics

    def outcomes(self) -> dict[str, Outcome]:
        shares, found = dict.fromkeys(self.tasks, 1 / len(self.tasks)), {}
        for view in self.views():
            if (of := self.metrics_in(view)).fa is not None:
                samples = {
                    task: self.truth[task].samples(p.task_aware if view.tells_task else p.task_agnostic or [])
                    for task, p in self.scores[-1].items()
                }
                learned = metrics.just_trained_accuracy(of.fa, of.bwt, len(self.tasks))
                figures = {"fa": of.fa, "fm": of.fm, "avg_acc": of.avg_acc, "learned": learned}
                found[view.name] = Outcome(figures, samples, shares)
        return found

    def guessing_outcomes(self) -> dict[str, Outcome]:
        """Told the task, it guesses that task's commonest class, and otherwise one class for all tasks."""
        shares, found = dict.fromkeys(self.tasks, 1 / len(self.tasks)), {}
        by_task = {task: Counter(truth.accuracy_by_guess()) for task, truth in self.truth.items()}
        overall: Counter[int] = Counter()
        for accuracies in by_task.values():
            overall.update(accuracies)
        for view in self.views():
            samples = {}
            for task, truth in self.truth.items():
                ((guess, _),) = (by_task[task] if view.tells_task else overall).most_common(1)
                samples[task] = truth.samples([guess] * len(truth.rows))
            found[view.name] = Outcome({"fa": score(samples, shares)}, samples, shares)
        return found

    def feature_points(self) -> list[dict[str, Any]]:
        return [
            {"x": x, "y": y, "task": task, "label": list(truth.labels)[label]}
            for task, truth in self.truth.items()
            for (x, y), label in zip(self.scores[-1][task].tsne or [], truth.rows, strict=False)
        ]

    def drop_feature_map(self) -> None:
        for predictions in self.scores[-1].values():
            predictions.tsne = None

    def score_faults(self) -> Iterator[str]:
        own = {task: set().union(*truth.labels.values()) for task, truth in self.truth.items()}
        numbered = sorted(set().union(*own.values()))
        if numbered != list(range(len(self.classes))):
            yield f"classes has {len(self.classes)} names, but truth uses the classes {numbered!r:.80}"
        for task, truth in self.truth.items():
            if (stored := self.data[task].eval_examples) != len(truth.rows):
                yield f"data.{task}.eval_examples is {stored}, but its truth has {len(truth.rows)}"
            if not set(truth.rows) <= set(range(len(truth.labels))):
                yield f"truth.{task}.rows has a label that truth.{task}.labels lacks"
        use = self.traits["task_id"]
        for index, stage in enumerate(self.scores):
            seen = set().union(*(own[task] for task in self.tasks[: self.stages[index].tasks_begun]))
            for task, predictions in stage.items():
                where, rows = f"scores[{index}].{task}", len(self.truth[task].rows)
                agnostic, aware = predictions.task_agnostic, predictions.task_aware
                if (agnostic is None) != (use == "required"):
                    yield f"{where}.task_agnostic does not fit traits.task_id, which is '{use}'"
                for view, allowed in {"task_agnostic": seen, "task_aware": own[task]}.items():
                    values = getattr(predictions, view)
                    if values is not None and len(values) != rows:
                        yield f"{where}.{view} has {len(values)} predictions for {rows} rows"
                    if stray := set(values or ()) - allowed:
                        yield f"{where}.{view} predicts class {min(stray)}, which was not among the choices"
                # Both views then come from the same logits, so a winner within the task wins in both.
                within = set(aware)
                if use == "ignored" and any(
                    a != b and a in within for a, b in zip(agnostic or (), aware, strict=False)
                ):
                    yield f"{where}: its two views disagree in a way that the same logits cannot"
