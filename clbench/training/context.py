"""The `ctx` that the loop hands to a strategy's hooks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from clbench.config.errors import UserError
from clbench.data.examples import Example, Examples, TaskInfo
from clbench.models.instruct import BATCH_SIZE, InstructModel
from clbench.models.model import Batch, Inputs, Model, Output
from clbench.results.schema import Curves
from clbench.strategy.context import Context
from clbench.training.fisher import fisher
from clbench.training.learner import Learner
from clbench.training.optimizer import moments
from clbench.training.processes import Processes
from clbench.training.seeds import generator
from clbench.training.sharding import sharded_gradient, whole
from clbench.training.weights import standing_in


class CurveLog:
    """Collects what is logged during one task, for the result and for any trackers."""

    def __init__(self, curves: Curves, processes: Processes) -> None:
        self._curves = curves
        self._processes = processes
        self._pending: list[tuple[str, float, float]] = []

    def add(self, name: str, value: float, weight: float = 1.0) -> None:
        self._pending.append((name, value, weight))

    def flush(self, step: int) -> dict[str, float]:
        """Records, and returns, the mean of what all processes have added since the last time."""
        sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for pending in self._processes.gather(self._pending):
            for name, value, weight in pending:
                sums[name][0] += value * weight
                sums[name][1] += weight
        self._pending = []
        means = {name: total / weight for name, (total, weight) in sums.items() if weight}
        for name, mean in means.items():
            if math.isfinite(mean):  # JSON has no other numbers.
                self._curves.setdefault(name, {})[step] = float(f"{mean:.7g}")
        return means


class TaskContext(Context):
    def __init__(self, learner: Learner, task: TaskInfo, seed: int, curves: Curves | None = None) -> None:
        self.task = task
        self.settings = learner.kind.settings
        self.step = 0
        self._learner = learner
        self._seed = seed
        # The loop uses the attributes below, which are not public.
        self.curves = CurveLog({} if curves is None else curves, learner.processes)
        self.optimizer: torch.optim.Optimizer | None = None
        self.current_rows: Batch | list[Example] | None = None
        self.log_weight = 1.0
        self.when_done: list[Callable[[], None]] = []

    @property
    def batch(self) -> Batch:
        if self.current_rows is None:
            raise UserError("There is a ctx.batch only in `penalty`, `gradients` and `after_step`.")
        if isinstance(self.current_rows, list):
            self.current_rows = self._learner.kind.collate(self.current_rows)
        return self.current_rows

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(self._seed, self.task.index, self.step, purpose)

    def batches(self, data: Iterable[Example], size: int = 0) -> Iterator[Batch]:
        return (batch for _, batch in self._learner.kind.batches(data, size))

    def loss(self, batch: Batch) -> Tensor:
        return self._learner.loss(self.predict(batch.inputs), batch, 1 / batch.weights.sum().item())

    def predict(self, inputs: Inputs) -> Output:
        # A strategy that is not built in may differentiate it twice, which only the plain output allows.
        return self._learner.predict(inputs, self.task.index, plain=not self._learner.strategy.built_in)

    def gradient(self, loss: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.settings.shard:
            return sharded_gradient(loss, weights, self._learner)
        return torch.autograd.grad(loss, weights, materialize_grads=True)

    def fisher(self, data: Sequence[Example]) -> dict[str, Tensor]:
        return fisher(self, self._learner, data)

    def autocast(self) -> AbstractContextManager[object]:
        return self._learner.autocast()

    def device_memory(self) -> int | None:
        device = self._learner.device
        if device.type == "cpu":
            return None
        return min(self._learner.processes.gather(torch.cuda.get_device_properties(device).total_memory))

    def teacher(self) -> Model:
        return self._learner.teacher.get(self.step)

    def moments(self) -> dict[str, tuple[Tensor, Tensor]]:
        states = self.optimizer.state if self.optimizer else {}
        stepped = ((name, states.get(weight)) for name, weight in self.trainable().items())
        return {name: moments(state) for name, state in stepped if state}

    def log(self, name: str, value: Tensor | float) -> None:
        number = whole(value).item() if isinstance(value, Tensor) else float(value)
        self.curves.add(str(name), number, self.log_weight)

    def general_rise(self, weights: Mapping[str, Tensor] | None = None) -> float:
        self._require("steers_by_probes")
        with standing_in(self._learner, weights or {}):
            return self._learner.steering.rise(self._learner)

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
            raise UserError(f"For this call, a strategy must declare `traits = Traits({trait}=True)`.")
