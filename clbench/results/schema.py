"""What every `result.json` holds, whatever its kind of task."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from clbench.config.errors import unknown
from clbench.config.identity import Code, flat_settings
from clbench.config.kinds import KINDS, KindDescription
from clbench.config.views import View
from clbench.results.about import About
from clbench.results.chat_checks import CheckedAnswer
from clbench.results.outcome import Outcome
from clbench.results.probes import ProbeScore
from clbench.results.questions import QUESTION_ACCURACY, QuestionSet, counted
from clbench.results.record import Record
from clbench.results.stages import Stage
from clbench.results.submission import Submission

if TYPE_CHECKING:
    from pandas import DataFrame

RESULT_SCHEMA = 2

HeadlineView = Literal["task_agnostic", "task_aware", "questions"]
Curves = dict[str, dict[int, float]]
"""By name, then by the number of optimiser steps made in the task."""


class Cost(Record):
    train_seconds: float = 0
    eval_seconds: float = 0
    peak_memory_mb: float = 0
    tokens_processed: int = 0
    """Real tokens through the model during training, a strategy's own passes included."""
    tokens_supervised: int = 0
    """Targets that had a loss: tokens, or labels."""
    tokens_scored: int = 0
    """Real tokens through the model during scoring."""
    trainable_parameters: int = 0
    """The most that any one task trained."""
    stored_bytes: int = 0
    """What the strategy holds at the end beyond the plain model: examples, statistics, added weights."""


class ModelRecord(Record):
    name: str
    revision: str | None
    fingerprint: str
    saved_dtype: str
    parameters: int


class TaskSize(Record):
    train_examples: int
    train_tokens: int
    eval_examples: int
    eval_tokens: int
    fingerprint: str | None = None
    """A hash of its chosen rows; None in a result of schema 1."""
    train_share: float | None = None
    """How much of what `train_size=all` would train on is used; None for general text, or if unknown."""


class RateTrial(Record):
    """A rate that was tried, with the change in log perplexity on validation rows; None if it diverged."""

    lr: float
    domains: float | None
    general: float | None


class Draft(Record):
    """The fields that every result has, in their stored order. A kind's `from_scores` makes it a result."""

    schema_version: int = Field(default=RESULT_SCHEMA, alias="schema")
    kind: str
    strategy: str
    stream: str
    stream_version: str
    preset: str
    seed: int
    tasks: list[str]
    general: list[str]
    """The general texts, which are scored like tasks and never trained."""
    stages: list[Stage]
    """One for each item of `scores`."""
    whole_stages: list[int] | None = None
    """The counts of trained tasks after which all were scored; None for each. Metrics rest on these."""
    metrics: Any = None
    cost: Cost
    overrides: dict[str, Any]
    settings: dict[str, Any]
    strategy_settings: dict[str, dict[str, Any]]
    neutral_settings: list[str]
    code: dict[str, Code]
    about: dict[str, About] = Field(default_factory=dict)
    """How each of its strategies introduces itself, other than those that are built in."""
    traits: dict[str, Any]
    command: str
    model: ModelRecord
    data_fingerprint: str
    data: dict[str, TaskSize]
    data_origins: dict[str, str]
    notes: list[str]
    versions: dict[str, str]
    hardware: dict[str, Any]
    shortcuts: list[str] | None = None
    """The speed-ups that were in use; None in a result of schema 1."""
    finished_at: str
    resumed_from_task: int
    probes: dict[str, dict[str, ProbeScore]] = Field(default_factory=dict)
    """By stage, then by probe."""
    probe_fingerprints: dict[str, str] = Field(default_factory=dict)
    questions: dict[str, QuestionSet] = Field(default_factory=dict)
    """By the name of each task and general text that has any. The answers are marked in `scores`."""
    chat_checks: dict[str, list[CheckedAnswer]] = Field(default_factory=dict)
    """A chat model's answers, by stage. The questions are clbench's, not the user's."""
    submission: Submission | None = None
    """Set by `clbench submit`."""
    rate_trials: list[RateTrial] = Field(default_factory=list)
    """The trials that chose `lr`, if any did."""
    matrices: dict[str, Any] = Field(default_factory=dict)
    training_loss: dict[str, list[float]]
    """Each step's loss, with any penalty."""
    curves: dict[str, Curves] = Field(default_factory=dict)
    """By task: what `ctx.log` was given and, where there is a penalty, `loss` and `penalty` apart."""
    scores: list[Any]
    path: Path | None = Field(default=None, exclude=True)
    """The file that this was read from."""

    def recorded(self) -> dict[str, Any]:
        """The values of these fields, without the two that follow from the scores."""
        return {name: getattr(self, name) for name in Draft.model_fields.keys() - {"metrics", "matrices"}}


class Result(Draft):
    """A finished run. `metrics` and `matrices` follow from `scores`, and each kind of task defines them."""

    tasks: list[str] = Field(min_length=1)

    per_example_fields: ClassVar[tuple[str, ...]] = (
        "scores",
        "matrices",
        "training_loss",
        "curves",
        "probes",
        "chat_checks",
    )
    max_length_bounds_examples: ClassVar[bool] = True
    is_run: ClassVar[bool] = True
    """False for a measurement of checkpoints, which is on no board."""

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        ends = [stage.tasks_done for stage in self.stages if stage.ends_task]
        if len(self.stages) != len(self.scores) or ends != list(range(1, len(self.tasks) + 1)):
            raise ValueError("its scores do not cover its tasks")
        if self.whole_stages is not None and self.whole_stages[-1:] != ends[-1:]:
            raise ValueError("its whole stages do not end with its last task")
        return self

    def _tasks_at(self, stage: Stage, covered: int) -> list[str]:
        """The tasks that `stage` must have scores on, where a whole one has the first `covered`."""
        return (
            self.tasks[:covered]
            if stage.is_whole(self.whole_stages)
            else self.tasks[: stage.tasks_begun][-1:]
        )

    def _require_base_row_and_order(self) -> None:
        """For kinds that score every task at a whole stage, unless the task was added to the run later."""
        if self.stages[0].tasks_done:
            raise ValueError("its scores do not cover its base model")
        for stage, scores in zip(self.stages, self.scores, strict=True):
            is_base = not stage.tasks_done and not stage.step
            covered = max(len(scores) - len(self.general), len(self.tasks) if is_base else stage.tasks_done)
            if list(scores) != [*self._tasks_at(stage, covered), *self.general]:
                raise ValueError("its scores do not cover its tasks in their order, then its general texts")

    @property
    def description(self) -> KindDescription:
        return KINDS[self.kind]

    def views(self) -> tuple[View, ...]:
        """The ways in which it is scored. The stream's main one comes first."""
        return self.description.views

    def headline_score(self) -> tuple[View, float]:
        """The first view in which the strategy has scores, and its score there."""
        outcomes = self.outcomes()
        view = next(view for view in self.views() if view.name in outcomes)
        return view, outcomes[view.name].figures[view.score.key] or 0.0

    def flat_settings(self, with_neutral: bool = True) -> dict[str, Any]:
        """The shared settings and the strategies', under the keys that `--set` takes."""
        return flat_settings(
            self.settings, self.strategy_settings, () if with_neutral else self.neutral_settings
        )

    def summary(self) -> Self:
        """A copy without what is large, for holding thousands of results at once."""
        return self.model_copy(update=dict.fromkeys(self.per_example_fields, ()))

    def matrix(self, name: str = "") -> "DataFrame":
        """One of `matrices`, by default the headline's, with its rows and columns named; null is NaN."""
        from pandas import DataFrame  # Slow to import, and reading a result does not need it.

        if (name := name or self.headline_score()[0].matrix) not in self.matrices:
            raise unknown("matrix", name, self.matrices)
        rows = self.matrices[name]
        if name == "routing":
            return DataFrame(rows, index=self.tasks, columns=range(1, len(rows[0]) + 1))
        stages = [stage.name for stage in self.stages]
        return DataFrame(rows, index=stages, columns=self.columns(name), dtype=float)

    def columns(self, matrix: str) -> list[str]:
        """The task or general text of each column of that `matrix`."""
        return counted(self.questions) if matrix == QUESTION_ACCURACY else [*self.tasks, *self.general]

    @abstractmethod
    def recomputed(self) -> "Result":
        """What `from_scores` gives for its fields: the metrics and matrices that it ought to have."""

    @abstractmethod
    def outcomes(self) -> dict[str, Outcome]:
        """After the last task, by the name of each view in which the strategy has scores."""

    def base_outcomes(self) -> dict[str, Outcome]:
        """Of the model before any training, by the name of each view in which that can be scored."""
        return {}

    def open_book_outcomes(self) -> dict[str, Outcome]:
        """The same, for that model with the right document in its prompt. Only questions have them."""
        return {}

    def guessing_outcomes(self) -> dict[str, Outcome]:
        """Of always guessing the commonest class, by the name of each view. Only classification has them."""
        return {}

    @abstractmethod
    def score_faults(self) -> Iterator[str]:
        """Where the per-example scores contradict each other or the rest of the result."""

    def loss_by_position(self, name: str) -> dict[str, list[float]]:
        """A scored set's mean loss at each token, at the first and the last stage; empty if not kept."""
        return {}

    def feature_points(self) -> list[dict[str, Any]]:
        """The x, y, task and label of some scored rows in a map of the final features; empty if not kept."""
        return []

    def drop_feature_map(self) -> None:
        """Makes the result smaller, by what `feature_points` gives."""

    def drop_inner_positions(self) -> None:
        """Makes the result smaller, by the losses at each token that `loss_by_position` does not give."""


def at_task_ends(stages: list[Stage], scores: list[Any]) -> list[Any]:
    """The scores after each task, from which the continual-learning metrics follow."""
    return [scored for stage, scored in zip(stages, scores, strict=True) if stage.ends_task]
