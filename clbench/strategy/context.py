"""What a strategy's hooks may ask of the harness while one task is trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np
from torch import Tensor, nn

from clbench.config.settings import RunSettings
from clbench.data.examples import Example, Examples, TaskInfo
from clbench.models.model import Batch, Inputs, Model, Output


class Context(ABC):
    """Offers training data only. Every pass through the model is counted as cost, whoever makes it."""

    task: TaskInfo
    settings: RunSettings
    step: int
    """The optimiser steps made so far in this task."""

    @property
    @abstractmethod
    def batch(self) -> Batch:
        """The micro-batch in `penalty`, and all the step's rows in `gradients` and `after_step`."""

    @abstractmethod
    def rng(self, purpose: str) -> np.random.Generator:
        """A fresh generator that depends only on the seed, the task, the step and `purpose`."""

    @abstractmethod
    def batches(self, data: Iterable[Example], size: int = 0) -> Iterator[Batch]:
        """One pass over `data`, grouped by length, in batches of `size` rows or else in micro-batches."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """The batch's mean loss under the whole combination of strategies, without penalties."""

    @abstractmethod
    def predict(self, inputs: Inputs) -> Output:
        """The prediction under the whole combination of strategies."""

    @abstractmethod
    def gradient(self, loss: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradient of `loss` for each of `weights`, even sharded ones. No weight's `grad` changes."""

    @abstractmethod
    def fisher(self, data: Sequence[Example]) -> dict[str, Tensor]:
        """The mean, over single examples, of each weight's squared gradient, named as in `trainable`."""

    @abstractmethod
    def autocast(self) -> AbstractContextManager[object]:
        """Inside it, a direct call of the model runs in the run's precision, as `predict` does."""

    @abstractmethod
    def device_memory(self) -> int | None:
        """The bytes that the run's smallest GPU has in all, or None on a CPU. Every process must ask."""

    @abstractmethod
    def teacher(self) -> Model:
        """A frozen copy of the model as it was last scored. The copy counts as stored."""

    @abstractmethod
    def moments(self) -> dict[str, tuple[Tensor, Tensor]]:
        """AdamW's first and second moments, named as in `trainable`, of the weights that it has stepped."""

    @abstractmethod
    def log(self, name: str, value: Tensor | float) -> None:
        """Adds `value` to the result's curve called `name`. The values of one step are averaged."""

    @abstractmethod
    def general_rise(self, weights: Mapping[str, Tensor] | None = None) -> float:
        """The smallest budget that the model is likely to keep on test rows: 0.03 for 3%.

        It is the highest rise of any general text on validation rows, with a margin for their noise. It is
        infinite if a chat model has lost answers.
        `weights`, by name, stand in for the model's own meanwhile.
        """

    @abstractmethod
    def weight(self, rows: Iterable[Example]) -> float:
        """What the targets of these rows will weigh in a step, after every strategy's `weigh`."""

    @abstractmethod
    def trainable(self) -> dict[str, nn.Parameter]:
        """The weights of the current or latest phase, under names that last unless `grow` renumbers them."""

    @abstractmethod
    def generate(self, model: str, prompts: Iterable[str], max_tokens: int) -> list[str]:
        """The greedy replies to `prompts` of the instruct model that `model` names, as a folder or hub id.

        Each has at most `max_tokens` tokens. They are cached, and always counted as cost.
        """

    @abstractmethod
    def metadata(self, text: str) -> tuple[int, ...]:
        """`text` as a window's `metadata`: tokenised, and cut to the room that there is for it."""

    @abstractmethod
    def general_text(self) -> Examples:
        """Windows from the training split of the general text; none in classification."""

    @abstractmethod
    def earlier_tasks(self) -> Sequence[Examples]:
        """The training data of each earlier task."""
