"""What every `result.json` holds, whatever its kind of task."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ..errors import unknown
from .probes import ProbeScore, stage_name
from .record import Record
from .table import Table, number

if TYPE_CHECKING:
    from pandas import DataFrame

RESULT_SCHEMA = 1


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

    def lines(self) -> dict[str, str]:
        return {
            "training time (s)": number(self.train_seconds),
            "scoring time (s)": number(self.eval_seconds),
            "peak memory (MB)": number(self.peak_memory_mb, 0),
            "tokens processed": number(self.tokens_processed, 0),
            "targets supervised": number(self.tokens_supervised, 0),
            "tokens scored": number(self.tokens_scored, 0),
            "trainable parameters": number(self.trainable_parameters, 0),
            "stored bytes": number(self.stored_bytes, 0),
        }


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


class Result(Record):
    """A finished run. `metrics` and `matrices` follow from `scores`, and each kind of task defines them."""

    schema_version: int = Field(RESULT_SCHEMA, alias="schema")
    kind: str
    strategy: str
    stream: str
    stream_version: str
    preset: str
    seed: int
    tasks: list[str] = Field(min_length=1)
    metrics: Any
    cost: Cost
    overrides: dict[str, Any]
    settings: dict[str, Any]
    strategy_settings: dict[str, dict[str, Any]]
    traits: dict[str, Any]
    command: str
    model: ModelRecord
    data_fingerprint: str
    data: dict[str, TaskSize]
    data_origins: dict[str, str]
    notes: list[str]
    versions: dict[str, str]
    hardware: dict[str, Any]
    finished_at: str
    resumed_from_task: int
    probes: dict[str, dict[str, ProbeScore]] = Field(default_factory=dict)
    """By stage, then by probe."""
    probe_fingerprints: dict[str, str] = Field(default_factory=dict)
    matrices: dict[str, Any]
    training_loss: dict[str, list[float]]
    scores: list[Any]
    path: Path | None = Field(None, exclude=True)
    """The file that this was read from."""

    def matrix(self, name: str = "") -> "DataFrame":
        """One of `matrices`, by default the headline's, with its rows and columns named; null is NaN."""
        from pandas import DataFrame  # Slow to import, and reading a result does not need it.

        if (name := name or self._headline_matrix()) not in self.matrices:
            raise unknown("matrix", name, self.matrices)
        rows = self.matrices[name]
        if name == "routing":
            return DataFrame(rows, index=self.tasks, columns=range(1, len(rows[0]) + 1))
        stages = [stage_name(self.tasks, done) for done in range(len(self.tasks) + 1)]
        return DataFrame(rows, index=stages[-len(rows) :], columns=list(self.scores[-1]), dtype=float)

    def _headline_matrix(self) -> str:
        return next(iter(self.matrices))

    @classmethod
    @abstractmethod
    def from_scores(cls, **fields: Any) -> "Result":
        """The result with these fields, and the metrics and matrices that follow from their scores."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """What the run learned and forgot."""

    @abstractmethod
    def headline(self) -> dict[str, str]:
        """The figures by which runs are set side by side."""

    @abstractmethod
    def final_errors(self) -> dict[str, list[float]]:
        """For each scored set, how badly each sample did after the last task; lower is better."""
