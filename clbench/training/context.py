"""What a strategy's hooks may ask of the harness while one task is trained."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
from torch import Tensor, nn

from ..errors import UserError
from ..examples import Example, Examples, TaskInfo
from ..model import Batch
from ..writer import BATCH_SIZE, Writer
from .learner import Learner
from .seeds import generator


class Context:
    """Offers training data only. Every pass through the model is counted as cost, whoever makes it."""

    def __init__(self, learner: Learner, task: TaskInfo, seed: int) -> None:
        self.task = task
        self.settings = learner.kind.settings
        self.step = 0
        """The optimiser steps made so far in this task."""
        self._learner = learner
        self._seed = seed

    def rng(self, purpose: str) -> np.random.Generator:
        """A fresh generator that depends only on the seed, the task, the step and `purpose`."""
        return generator(self._seed, self.task.index, self.step, purpose)

    def batches(self, data: Iterable[Example], size: int = 0) -> Iterator[Batch]:
        """One pass over `data` on the model's device, grouped by length; by default in micro-batches."""
        return (batch for _, batch in self._learner.kind.batches(data, size))

    def loss(self, batch: Batch) -> Tensor:
        """The batch's mean loss under the whole combination of strategies, without penalties."""
        # The fused loss can be differentiated only once, which another author cannot be held to.
        output = self._learner.predict(batch.inputs, self.task.index, self._learner.strategy.built_in)
        return self._learner.loss(output, batch, 1 / batch.weights.sum().item())

    def weight(self, rows: Iterable[Example]) -> float:
        """What the targets of these rows will weigh in a step, after every strategy's `weigh`."""
        return sum(self._learner.kind.total_weight(self._learner.strategy.weigh(row)) for row in rows)

    def trainable(self) -> dict[str, nn.Parameter]:
        """The weights of the current or latest phase, under names that stay the same from task to task."""
        return {name: weight for name, weight in self._learner.named_parameters() if weight.requires_grad}

    def generate(self, model: str, prompts: Iterable[str], max_tokens: int) -> list[str]:
        """The greedy replies of a local instruct model. They are cached, and always counted as cost."""
        meter, team = self._learner.meter, self._learner.team
        writer = Writer(model, self._learner.device)
        meter.watch(writer.backbone)

        def replies(batch: list[list[str]]) -> list[str]:
            key = ("replies", writer.record.fingerprint, batch, max_tokens)
            return meter.cached(key, partial(writer.reply, batch, max_tokens))

        chats = ([prompt] for prompt in prompts)
        batches = iter(lambda: list(islice(chats, BATCH_SIZE)), [])
        return [reply for batch in team.map(replies, batches) for reply in batch]

    def metadata(self, text: str) -> tuple[int, ...]:
        """`text` as a window's `metadata`: tokenised, and cut to the room that there is for it."""
        return self._learner.kind.metadata(text)

    def general_text(self) -> Examples:
        """Windows from the probe's training split; none in classification."""
        self._require("uses_general_data")
        return self._learner.kind.general_text()

    def earlier_tasks(self) -> Sequence[Examples]:
        """The training data of each earlier task."""
        self._require("rereads_tasks")
        return [task.train for task in self._learner.kind.tasks[: self.task.index]]

    def _require(self, trait: str) -> None:
        if not getattr(self._learner.strategy.traits, trait):
            raise UserError(f"A strategy that reads this data must declare `traits = Traits({trait}=True)`.")
