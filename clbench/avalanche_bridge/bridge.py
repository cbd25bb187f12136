"""Both directions of the bridge. Only this module of it knows the harness's plan and learner."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ..errors import UserError
from ..model import Model
from ..settings import RunSettings
from ..strategy.base import Strategy, Traits
from ..strategy.foreign import ForeignLoop
from ..training.optimizer import new_optimizer
from ..training.seeds import reseed
from .library import require_avalanche

if TYPE_CHECKING:
    from ..kinds.base import Kind, Task
    from ..results.schema import Cost
    from ..training.learner import Learner
    from .datasets import Encoding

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

    def train_task(self, learner: "Learner", task: "Task", seed: int, cost: "Cost") -> list[float]:
        from .datasets import benchmark_of

        if self.trainer is None:
            self._start(learner)
        self.trainer.model.hand_over()
        weights = learner.train_only(self.trainer.model.parameters())
        self.trainer.optimizer = new_optimizer(weights, learner.kind.settings)
        self.trainer.optimized_param_id = None  # Or it would patch the new optimiser as if it were the old.
        self.prepare()
        reseed(seed, task.info.index, "avalanche")
        # This task's training rows alone, so that no test row or later task is within Avalanche's reach.
        (experience,) = benchmark_of({"train": [task.train]}, _encoding(learner.kind)).train_stream
        self.trainer.train(experience)
        learner.eval().zero_grad()
        self._mirror()
        cost.tokens_supervised += self._rules.rows
        cost.trainable_parameters = max(cost.trainable_parameters, sum(weight.numel() for weight in weights))
        return self._rules.losses

    def _start(self, learner: "Learner") -> None:
        from .template import Logits, SharedRules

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
        from .datasets import example_of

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


class Avalanche(Strategy):
    """Stands in for the user's own Avalanche strategy while a stream is planned."""

    traits = CLASSIFICATION


def avalanche_benchmark(
    stream: str | Path,
    *,
    model: str | Path | None = None,
    preset: str = "quick",
    tasks: str | Sequence[str] | None = None,
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
) -> Any:
    """A classification stream as an Avalanche benchmark, with the rows that `run` would use.

    An item is (x, y, 0), where x is [3, max_length]: the token ids under `model`'s tokenizer, the attention
    mask and the token types. The benchmark's `class_names` and `n_classes` describe y.
    """
    require_avalanche()
    from ..configuration import Request
    from ..plan import make_plan
    from .datasets import benchmark_of

    request = Request(
        strategies=[Avalanche],
        stream=str(stream),
        model=str(model) if model else None,
        preset=preset,
        tasks=[name for name in tasks.split(",") if name.strip()] if isinstance(tasks, str) else tasks,
        data_dirs=[data_dir] if isinstance(data_dir, str | Path) else data_dir,
        settings=settings or {},
    )
    plan = make_plan(request)
    for note in plan.notes:
        warnings.warn(note, stacklevel=2)
    kind = plan.kind
    streams = {"train": [task.train for task in kind.tasks], "test": [task.eval for task in kind.tasks]}
    benchmark = benchmark_of(streams, _encoding(kind))
    untrained = any(not example.classes for task in kind.tasks for example in task.eval)
    benchmark.class_names = [*kind.describe()["classes"], *["(never trained)"] * untrained]
    benchmark.n_classes = len(benchmark.class_names)
    return benchmark


def _encoding(kind: "Kind") -> "Encoding":
    from .datasets import Encoding

    pad_id = kind.model.tokenizer.pad_token_id or 0
    return Encoding(kind.settings.max_length, pad_id, kind.tasks[-1].info.classes_seen)
