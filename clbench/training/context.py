"""The `ctx` that the loop hands to a strategy's hooks."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
from torch import Tensor, nn

from clbench.data.examples import Example, Examples, TaskInfo
from clbench.models.instruct import BATCH_SIZE, InstructModel
from clbench.models.model import Batch
from clbench.protocol.errors import UserError
from clbench.strategy.context import Context
from clbench.training.learner import Learner
from clbench.training.seeds import generator


class TaskContext(Context):
    def __init__(self, learner: Learner, task: TaskInfo, seed: int) -> None:
        self.task = task
        self.settings = learner.kind.settings
        self.step = 0
        self._learner = learner
        self._seed = seed

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(self._seed, self.task.index, self.step, purpose)

    def batches(self, data: Iterable[Example], size: int = 0) -> Iterator[Batch]:
        return (batch for _, batch in self._learner.kind.batches(data, size))

    def loss(self, batch: Batch) -> Tensor:
        # A strategy that is not built in may differentiate it twice, which only the plain output allows.
        output = self._learner.predict(
            batch.inputs, self.task.index, plain=not self._learner.strategy.built_in
        )
        return self._learner.loss(output, batch, 1 / batch.weights.sum().item())

    def weight(self, rows: Iterable[Example]) -> float:
        return sum(self._learner.kind.total_weight(self._learner.strategy.weigh(row)) for row in rows)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self._learner.named_parameters() if weight.requires_grad}

    def generate(self, model: str, prompts: Iterable[str], max_tokens: int) -> list[str]:
        meter, processes = self._learner.meter, self._learner.processes
        writer = InstructModel(model, self._learner.device)
        meter.watch(writer.backbone)

        def replies(batch: list[list[str]]) -> list[str]:
            key = ("replies", writer.record.fingerprint, batch, max_tokens)
            return meter.cached(key, partial(writer.reply, batch, max_tokens))

        chats = ([prompt] for prompt in prompts)
        batches = iter(lambda: list(islice(chats, BATCH_SIZE)), [])
        return [reply for batch in processes.map(replies, batches) for reply in batch]

    def metadata(self, text: str) -> tuple[int, ...]:
        return self._learner.kind.metadata(text)

    def general_text(self) -> Examples:
        self._require("uses_general_data")
        return self._learner.kind.general_text()

    def earlier_tasks(self) -> Sequence[Examples]:
        self._require("rereads_tasks")
        return [task.train for task in self._learner.kind.tasks[: self.task.index]]

    def _require(self, trait: str) -> None:
        if not getattr(self._learner.strategy.traits, trait):
            raise UserError(f"A strategy that reads this data must declare `traits = Traits({trait}=True)`.")
