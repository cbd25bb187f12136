"""All that the loop and the runner know about a kind of task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from ..data.selection import Rows, Selection
from ..errors import UserError
from ..examples import NO_EXAMPLES, Example, Examples, TaskInfo, on_disk
from ..model import Batch, Inputs, Model, Output
from ..pretrained import Pretrained
from ..results.schema import Result
from ..settings import RunSettings
from ..team import Team

_SORTED_TOGETHER = 2048


@dataclass(frozen=True)
class Task:
    info: TaskInfo
    train: Examples
    eval: Examples


class Predictor(Protocol):
    """The model under its strategy, for scoring."""

    team: Team

    @property
    def task_id_use(self) -> str: ...

    def predict(self, inputs: Inputs, task_id: int | None) -> Output: ...

    def autocast(self) -> AbstractContextManager[object]: ...


class Kind(ABC):
    """One run's model and tokenised tasks, with the rules of their kind."""

    name: ClassVar[str]
    labelled: ClassVar[bool]
    has_probe: ClassVar[bool]
    unit: ClassVar[str]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    auto_class: ClassVar[Any]
    model_type: ClassVar[type[Model]]
    result_type: ClassVar[type[Result]]

    model: Model
    tasks: list[Task]

    def __init__(self, pretrained: Pretrained, settings: RunSettings) -> None:
        self.pretrained = pretrained
        self.model = self.model_type(pretrained.backbone, pretrained.tokenizer)
        self.settings = settings
        if settings.max_length > self.model.max_positions:
            raise UserError(
                f"max_length is {settings.max_length}, but {pretrained.record.name} "
                f"takes at most {self.model.max_positions} tokens."
            )

    @classmethod
    @abstractmethod
    def load(cls, model_name: str, as_saved: bool = False) -> Pretrained:
        """Loads the model, or refuses one that cannot serve this kind."""

    @abstractmethod
    def read(self, selections: Sequence[Selection], notes: list[str]) -> None:
        """Makes the tasks. `selections` ends with the probe, for a kind that has one."""

    def grow(self, task: TaskInfo) -> None:  # noqa: B027 - only some heads grow
        """Makes room in the head for a new task."""

    def general_text(self) -> Examples:
        """The probe's training split, where there is a probe."""
        return NO_EXAMPLES

    def metadata(self, text: str) -> tuple[int, ...]:
        """`text` as an example's metadata, where examples have any."""
        return ()

    @abstractmethod
    def total_weight(self, example: Example) -> float:
        """The sum of the weights of the example's targets."""

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Batch: ...

    @abstractmethod
    def losses(self, output: Output, batch: Batch) -> Tensor:
        """The unweighted loss of each target."""

    def weighted_loss(self, output: Output, batch: Batch, weights: Tensor) -> Tensor:
        return (self.losses(output, batch) * weights).sum()

    @abstractmethod
    def scored_after(self, tasks_done: int) -> list[Task]:
        """What is scored once that many tasks have been trained, from 0."""

    @abstractmethod
    def score(
        self, predictor: Predictor, tasks: list[Task], advance: Callable[[int], None]
    ) -> dict[str, Any]:
        """Each task's per-example scores, as the result stores them."""

    def describe(self) -> dict[str, Any]:
        """Further fields of the result, once all is scored."""
        return {}

    def batches(self, examples: Iterable[Example], size: int = 0) -> Iterator[tuple[list[int], Batch]]:
        """Batches of rows of similar length, which waste little on padding, with the rows' positions."""
        size = size or self.settings.micro_batch_size
        numbered = enumerate(examples)
        while chunk := list(islice(numbered, _SORTED_TOGETHER)):
            chunk.sort(key=lambda item: len(item[1].context) + len(item[1].tokens))
            for start in range(0, len(chunk), size):
                rows = chunk[start : start + size]
                yield [position for position, _ in rows], self.collate([example for _, example in rows])

    def tokenised(self, examples: Iterable[Example], rows: Rows, *depends_on: object) -> Examples:
        source = (self.name, self.pretrained.record.fingerprint, self.settings.max_length, rows.fingerprint())
        return on_disk(examples, (*source, *depends_on))

    def padded(self, rows: Sequence[Sequence[float]], fill: float = 0) -> Tensor:
        width = max(map(len, rows))
        values = [[*row, *[fill] * (width - len(row))] for row in rows]
        return torch.tensor(values, device=self.model.backbone.device)
