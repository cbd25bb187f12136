"""The base of Avalanche's methods as strategies."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from clbench.kinds.base import Task
from clbench.models.model import Model
from clbench.protocol.errors import UserError
from clbench.protocol.settings import RunSettings
from clbench.results.schema import Cost
from clbench.strategy.base import Traits
from clbench.training.foreign import ForeignLoop
from clbench.training.learner import Learner
from clbench.training.optimizer import new_optimizer
from clbench.training.seeds import reseed
from clbench.workflows.avalanche.library import require_avalanche

CLASSIFICATION = Traits(kinds=("classification",))


@dataclass(frozen=True)
class Sizes:
    """What a method may need to know of a run before it starts."""

    tasks: int
    batch: int
    first_steps: int
    """The optimiser steps of the first task."""


class AvalancheMethod(ForeignLoop):
    """Avalanche's own template trains the model, with clbench's optimiser, schedule and clipping."""

    version = 1
    traits = CLASSIFICATION
    needs_all_logits = False
    """Whether it must have a logit for each of the stream's classes from the first task on."""

    def __init__(self, settings: Any = None) -> None:
        super().__init__(settings)
        require_avalanche()
        self.trainer: Any = None
        # What Avalanche keeps is mirrored here, where it counts as stored.
        self.kept = nn.Module()
        self._examples: list[dict[str, Any]] = []

    def accept(self, model: Model, settings: RunSettings) -> None:
        if settings.mask_classes:
            raise UserError("Avalanche's methods compute their own loss, so they do not take mask_classes.")

    def make_trainer(self, sizes: Sizes, **common: Any) -> Any:
        """Avalanche's strategy, given the arguments that all of them take."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Runs before each task."""

    def kept_tensors(self) -> Iterable[Tensor]:
        """What the method carries to the next task, besides rows."""
        return []

    def kept_rows(self) -> Iterable[Sequence[Any]]:
        """Its buffer, as (x, y, ...)."""
        return []

    def train_task(self, learner: Learner, task: Task, seed: int, cost: Cost) -> list[float]:
        from clbench.workflows.avalanche.datasets import benchmark_of, encoding_of

        if self.trainer is None:
            self._start(learner)
        self.trainer.model.hand_over()
        weights = learner.train_only(self.trainer.model.parameters())
        self.trainer.optimizer = new_optimizer(weights, learner.kind.settings)
        self.trainer.optimized_param_id = None  # Otherwise Avalanche edits the new optimiser's groups.
        self.prepare()
        reseed(seed, task.info.index, "avalanche")
        # This task's training rows alone, so that no test row or later task is within Avalanche's reach.
        (experience,) = benchmark_of({"train": [task.train]}, encoding_of(learner.kind)).train_stream
        self.trainer.train(experience)
        learner.eval().zero_grad()
        self._mirror()
        cost.tokens_supervised += self._rules.rows
        cost.trainable_parameters = max(cost.trainable_parameters, sum(weight.numel() for weight in weights))
        return self._rules.losses

    def _start(self, learner: Learner) -> None:
        from clbench.workflows.avalanche.template import Logits, SharedRules

        kind, settings = learner.kind, learner.kind.settings
        seen = [task.info.classes_seen for task in kind.tasks if self.needs_all_logits]
        later_classes = [after - before for before, after in pairwise(seen)]
        self._rules = SharedRules(settings)
        first_steps = settings.epochs * math.ceil(len(kind.tasks[0].train) / settings.batch_size)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No loggers specified")  # clbench does the scoring.
            self.trainer = self.make_trainer(
                Sizes(len(kind.tasks), settings.batch_size, first_steps),
                model=Logits(learner.model, learner.precision == "bf16", later_classes).to(learner.device),
                optimizer=None,
                criterion=nn.CrossEntropyLoss(),
                train_mb_size=settings.batch_size,
                train_epochs=settings.epochs,
                device=learner.device,
                evaluator=None,
                plugins=[self._rules],
            )

    def _mirror(self) -> None:
        from clbench.workflows.avalanche.datasets import example_of

        self.kept = nn.Module()
        for number, tensor in enumerate(self.kept_tensors()):
            self.kept.register_buffer(str(number), tensor.detach())
        self._examples = [example_of(x, y).to_json() for x, y, *_ in self.kept_rows()]


class StoringMethod(AvalancheMethod):
    """A method with a buffer, whose rows count as stored just as those of `replay` do."""

    traits = Traits(kinds=CLASSIFICATION.kinds, stores_examples=True)

    def get_extra_state(self) -> list[dict[str, Any]]:
        return self._examples

    def set_extra_state(self, state: list[dict[str, Any]]) -> None:
        self._examples = state
