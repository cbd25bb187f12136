"""The base of Avalanche's methods as strategies."""

import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from clbench.config.errors import UserError, first_line
from clbench.config.settings import RunSettings
from clbench.kinds.base import Kind, Task
from clbench.models.model import Model
from clbench.results.schema import Cost
from clbench.strategy.base import Traits
from clbench.training.foreign import ForeignLoop
from clbench.training.learner import Learner
from clbench.training.optimizer import new_optimizer
from clbench.training.seeds import reseed

CLASSIFICATION = Traits(kinds=("classification",))
_INSTALL = 'In a clone of clbench, run: pip install ".[avalanche]"'


def require_avalanche() -> None:
    """Imports Avalanche, which is optional and slow to load."""
    if find_spec("avalanche") is None:
        raise UserError(f"This needs Avalanche, which is not installed. {_INSTALL}")
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about parts that the bridge never uses.
            import_module("avalanche")
    except Exception as error:  # A torchvision built for another torch raises a RuntimeError.
        raise UserError(f"Avalanche failed to import: {first_line(error).rstrip('.')}. {_INSTALL}") from error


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
        # These refer to the tensors and rows that Avalanche keeps, so that a run's cost counts them.
        self.kept = nn.Module()
        self._examples: list[dict[str, Any]] = []

    def accept(self, model: Model, settings: RunSettings) -> None:
        if settings.mask_classes:
            raise UserError("Avalanche's methods compute their own loss, so they do not take mask_classes.")

    def make_trainer(self, kind: Kind, **common: Any) -> Any:
        """Avalanche's strategy, given the arguments that all of them take. Most are `Naive` with a plugin."""
        self.plugin = self.make_plugin(import_module("avalanche.training.plugins"), kind)
        if self.plugin is not None:
            common["plugins"].append(self.plugin)
        return import_module("avalanche.training").Naive(**common)

    def make_plugin(self, plugins: Any, kind: Kind) -> Any:
        """The method's plugin, if it has one, from the module `plugins`."""

    def prepare(self) -> None:
        """Runs before each task."""

    def kept_tensors(self) -> Iterable[Tensor]:
        """What the method carries to the next task, besides rows."""
        return []

    def kept_rows(self) -> Iterable[Sequence[Any]]:
        """Its buffer, as (x, y, ...)."""
        return []

    def train_task(self, learner: Learner, task: Task, seed: int, cost: Cost) -> list[float]:
        from clbench.runs.avalanche.datasets import benchmark_of, example_of

        if self.trainer is None:
            self._start(learner)
        self.trainer.model.transfer_placeholder()
        weights = learner.train_only(self.trainer.model.parameters())
        self.trainer.optimizer = new_optimizer(weights, learner.kind.settings)
        self.trainer.optimized_param_id = None  # Otherwise Avalanche edits the new optimiser's groups.
        self.prepare()
        reseed(seed, task.info.index, "avalanche")
        # This task's training rows alone, so that no test row or later task is within Avalanche's reach.
        (experience,) = benchmark_of({"train": [task.train]}, learner.kind).train_stream
        self.trainer.train(experience)
        learner.eval().zero_grad()
        self.kept = nn.Module()
        for number, tensor in enumerate(self.kept_tensors()):
            self.kept.register_buffer(str(number), tensor.detach())
        self._examples = [example_of(x, y).to_json() for x, y, *_ in self.kept_rows()]
        cost.tokens_supervised += self._steps.rows
        cost.trainable_parameters = max(cost.trainable_parameters, sum(weight.numel() for weight in weights))
        return self._steps.losses

    def _start(self, learner: Learner) -> None:
        from clbench.runs.avalanche.template import Logits, StepPlugin

        kind, settings = learner.kind, learner.kind.settings
        seen = [task.info.classes_seen for task in kind.tasks if self.needs_all_logits]
        later_classes = [after - before for before, after in pairwise(seen)]
        self._steps = StepPlugin(settings)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No loggers specified")  # clbench does the scoring.
            self.trainer = self.make_trainer(
                kind,
                model=Logits(learner.model, learner.precision == "bf16", later_classes).to(learner.device),
                optimizer=None,
                criterion=nn.CrossEntropyLoss(),
                train_mb_size=settings.batch_size,
                train_epochs=settings.epochs,
                device=learner.device,
                evaluator=None,
                plugins=[self._steps],
            )


class StoringMethod(AvalancheMethod):
    """A method with a buffer, whose rows count as stored just as those of `replay` do."""

    traits = Traits(kinds=("classification",), stores_examples=True)

    def get_extra_state(self) -> list[dict[str, Any]]:
        return self._examples

    def set_extra_state(self, state: list[dict[str, Any]]) -> None:
        self._examples = state
