"""All that the loop and the runner know about a kind of task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, ClassVar, Protocol, TypeVar

import torch
from torch import Tensor

from clbench.config.errors import UserError
from clbench.config.kinds import KindDescription
from clbench.config.score_after import whole_stages
from clbench.config.settings import RunSettings
from clbench.data.examples import GENERAL, NO_EXAMPLES, Example, Examples, TaskInfo, fingerprint, on_disk
from clbench.data.questions import Question
from clbench.data.selection import Rows, Selection
from clbench.models.base_weights import BaseWeights
from clbench.models.files import loading
from clbench.models.freezing import quantisable
from clbench.models.model import Batch, Inputs, Model, Output
from clbench.models.pretrained import Pretrained
from clbench.models.quantization import bitsandbytes
from clbench.results.questions import QuestionSet
from clbench.results.schema import Draft, HeadlineView, ModelRecord, Result
from clbench.results.scorers import Headline
from clbench.results.stages import Stage

_SORTED_TOGETHER = 2048
"""How many examples are held in memory to be sorted by length."""

Item = TypeVar("Item")
T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    info: TaskInfo
    train: Examples
    eval: Examples
    questions: Sequence[Question] = ()
    open_book: bool = False
    """Whether the questions are also asked with their passages."""


class Predictor(Protocol):
    """The model under its strategy, for scoring."""

    @property
    def task_id_use(self) -> str: ...

    @property
    def defines_prediction(self) -> bool:
        """Whether a strategy's `forward` stands between the inputs and the model."""

    def predict(self, inputs: Inputs, task_id: int | None) -> Output: ...

    def autocast(self) -> AbstractContextManager[object]: ...

    def map(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        """Shares the work among the run's processes. Each gets every result, in order."""


class Toy(Protocol):
    """A tiny model of this kind, and what `clbench check` needs to know to train and question it."""

    settings: ClassVar[Mapping[str, Any]]

    def model(self, shape: dict[str, Any], tokenizer: Any, word_topics: Tensor) -> Any:
        """With random weights. `word_topics` numbers the topic of each token, with -1 for special ones."""

    def inputs(self, token_ids: Tensor, real: Tensor) -> tuple[Inputs, list[int]]:
        """With the number of rows of logits that each text gets."""

    def learning(self, result: Result) -> tuple[bool, str]:
        """Whether the tasks were learned, and the figure that shows it."""


class Kind(ABC):
    """One run's model and tokenised tasks, with the rules of their kind."""

    description: ClassVar[KindDescription]
    model_type: ClassVar[type[Model]]
    toy: ClassVar[Toy]
    offers_general_text: ClassVar[bool] = False

    model: Model
    """Until `load_weights`, its weights have shapes but no values."""
    record: ModelRecord
    """Set by `load_weights`."""
    tasks: list[Task]
    guarded: Sequence[Selection] = ()
    """General texts by which a strategy steers, beside those that the run scores."""

    def __init__(self, pretrained: Pretrained, settings: RunSettings, device: str = "meta") -> None:
        self.pretrained = pretrained
        self.settings = settings
        self.model = self.wrap(pretrained.empty_backbone(device))
        self.base_weights = BaseWeights()

    def wrap(self, backbone: Any) -> Model:
        return self.model_type(backbone, self.pretrained.tokenizer)

    @property
    def scores_general_text(self) -> bool:
        """Whether general text is scored with this model. With an encoder-decoder it is not."""
        return self.description.scores_general_text

    @property
    def is_quantised(self) -> bool:
        """Whether the weights are quantised as they load."""
        return self.settings.quantize != "none"

    def check_settings(self) -> None:
        settings, pretrained = self.settings, self.pretrained
        if self.is_quantised:
            bitsandbytes(f"quantize={settings.quantize}")
            if pretrained.saved_bits == 8:
                raise UserError(f"{pretrained.name} is saved in 8 bits, and stays so. Set quantize=none.")
            if not quantisable(self.model.backbone):
                raise UserError(
                    f"transformers quantises no layer of {pretrained.name}, a "
                    f"'{pretrained.config.model_type}' model. Set quantize=none."
                )
        if settings.optimizer == "adamw8bit":
            bitsandbytes("optimizer=adamw8bit")
        if settings.shard and (self.is_quantised or pretrained.saved_bits or settings.optimizer != "adamw"):
            raise UserError("A sharded run takes neither a quantised model nor optimizer=adamw8bit.")
        if settings.gradient_checkpointing and not self.model.backbone.supports_gradient_checkpointing:
            raise UserError(
                f"transformers has no gradient checkpointing for {pretrained.name}, a "
                f"'{pretrained.config.model_type}' model. Set gradient_checkpointing=false."
            )
        if settings.max_length > self.model.max_positions:
            raise UserError(
                f"max_length is {settings.max_length}, but {pretrained.name} "
                f"takes at most {self.model.max_positions} tokens."
            )

    @classmethod
    @abstractmethod
    def open_model(cls, name: str, **parts: Any) -> Pretrained:
        """Reads the configuration and tokenizer, or refuses a model that cannot serve this kind."""

    def load_weights(self, source: Pretrained | None = None) -> None:
        """`source` is where the weights come from, if that is not where the tokenizer does."""
        backbone, self.record = (source or self.pretrained).load(quantize=self.is_quantised)
        self.base_weights = BaseWeights(backbone.parameters())
        with loading(self.pretrained.name):  # Wrapping runs the model on a text, which can fail.
            self.model = self.wrap(backbone)

    @abstractmethod
    def read(self, tasks: Sequence[Selection], general: Sequence[Selection], notes: list[str]) -> None:
        """Tokenises the rows of the `tasks` and `general` texts, and adds any remarks to `notes`."""

    def grow(self, task: TaskInfo) -> None:  # noqa: B027 - only some heads grow
        """Makes room in the head for a new task."""

    def general_text(self) -> Examples:
        """General text that a strategy may train on, where the stream has any."""
        return NO_EXAMPLES

    def steering_texts(self) -> list[Task]:
        """The general texts on their validation rows, by which a strategy may steer."""
        return []

    def metadata(self, text: str) -> tuple[int, ...]:
        """`text` as an example's metadata, where examples have any."""
        return ()

    @abstractmethod
    def total_weight(self, example: Example) -> float:
        """The sum of the weights of the example's targets."""

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Batch: ...

    @abstractmethod
    def weighted_loss(self, output: Output, batch: Batch, weights: Tensor) -> Tensor:
        """The sum of the losses of `output` on the targets of `batch`, each times its one of `weights`."""

    @abstractmethod
    def scored_after(self, tasks_done: int) -> list[Task]:
        """All that can be scored once that many tasks have been trained, from 0."""

    @property
    def whole_stages(self) -> list[int] | None:
        return whole_stages(self.settings.score_after, len(self.tasks))

    def scored_at(self, stage: Stage) -> list[Task]:
        """What a run scores at `stage`. General text is never left out, as its cost does not grow."""
        tasks = self.scored_after(stage.tasks_begun)
        if not stage.tasks_begun:
            tasks = [replace(task, open_book=True) for task in tasks]
        if stage.is_whole(self.whole_stages):
            return tasks
        return [task for task in tasks if task.info.index in (stage.tasks_begun - 1, GENERAL)]

    @abstractmethod
    def score(
        self, predictor: Predictor, tasks: list[Task], advance: Callable[[int], None]
    ) -> dict[str, Any]:
        """The per-example scores of `predictor` on each of `tasks`, as the result stores them.

        `advance` is told how many examples each batch had. Score through `evaluate`, which calls this.
        """

    @abstractmethod
    def figures(self, task: str, scores: dict[str, Any]) -> dict[str, float]:
        """What a tracker shows of one task's per-example scores."""

    def scoring_key(self, task: Task) -> object:
        """All that a model's scores on the task depend on."""
        rows = fingerprint(task.eval)
        return (rows, task.questions, task.open_book) if task.questions else rows

    def files(self, stages: Sequence[Stage], scores: Sequence[dict[str, Any]]) -> dict[str, Iterable[str]]:
        """The lines of each file that goes beside the result, by its name."""
        return {}

    def headlines(self) -> dict[str, Headline]:
        """The score that counts for each task, if the tasks are scored by their answers."""
        return {}

    def question_sets(self) -> dict[str, QuestionSet]:
        """By the name of each task and general text that has questions."""
        return {
            task.info.name: QuestionSet.of(task.questions) for task in self.scored_after(0) if task.questions
        }

    @abstractmethod
    def result(self, draft: Draft, headline_view: HeadlineView) -> Result:
        """Completes `draft` after all scoring. Only a kind with several views needs `headline_view`."""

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
        """Stores the `examples` of `rows`, or finds them cached. `depends_on` is what else shapes them."""
        source = (self.description.name, self.pretrained.weightless_fingerprint, self.settings.max_length)
        return on_disk(examples, (*source, rows.fingerprint(), *depends_on))

    def padded(self, rows: Sequence[Sequence[float]], fill: float = 0) -> Tensor:
        width = max(map(len, rows))
        values = [[*row, *[fill] * (width - len(row))] for row in rows]
        return torch.tensor(values, device=self.model.backbone.device)
