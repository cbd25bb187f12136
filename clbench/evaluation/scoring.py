"""`evaluate`, through which a run, a measurement, the callback and advice all score a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from clbench.evaluation.probes.probe import Probe
from clbench.kinds.base import Kind, Predictor, Task
from clbench.models.model import Inputs, Model, Output
from clbench.reporting.progress import Reporter
from clbench.results.probes import ProbeScore

Item = TypeVar("Item")
T = TypeVar("T")

Cache = Callable[[object, Callable[[], Any]], Any]
"""Returns the JSON values that are kept under a key, or else those of a function, which it then keeps."""


class Scorable(Predictor, Protocol):
    """A `Learner` or a `BareModel`."""

    model: Model
    precision: str

    def scoring(self) -> AbstractContextManager[object]:
        """Inside it, the model is in eval mode and takes no gradients."""


@dataclass
class BareModel:
    """A model without a strategy, in one process. It must be in eval mode already."""

    model: Model
    precision: str
    task_id_use: str = "none"
    defines_prediction: bool = False

    def scoring(self) -> AbstractContextManager[object]:
        return torch.no_grad()

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(
            self.model.backbone.device.type, torch.bfloat16, enabled=self.precision == "bf16"
        )

    def predict(self, inputs: Inputs, task_id: int | None) -> Output:
        with self.autocast():
            return self.model.for_loss(inputs, sparse=False)

    def map(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        return map(work, items)


class Evaluation(NamedTuple):
    scores: dict[str, Any]
    """The per-example scores of each task and general text, by its name."""
    probes: dict[str, ProbeScore]


def evaluate(
    kind: Kind,
    subject: Scorable,
    tasks: list[Task],
    probes: Sequence[Probe] = (),
    *,
    reporter: Reporter | None = None,
    label: str = "",
    cache: Cache | None = None,
) -> Evaluation:
    """Scores one model. Raises `FloatingPointError` if its losses show that it has diverged.

    Args:
        kind: Decides how a task is scored, and in batches of what size.
        subject: The model, with or without a strategy.
        tasks: The tasks and general texts to score.
        probes: The probes to score after them.
        reporter: Shows progress bars, if it is given.
        label: Names the model in those bars.
        cache: Keeps each task's and probe's scores for later runs. A task's then come back as JSON values.
    """

    def bar(title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return reporter.bar(title, total) if reporter and total else nullcontext(lambda _: None)

    def json_scores(task: Task) -> Any:
        return kind.score(subject, [task], lambda _: None)[task.info.name].model_dump()

    found = Evaluation({}, {})
    with subject.scoring():
        with bar(f"score {label}", sum(len(task.eval) for task in tasks)) as advance:
            if cache:
                for task in tasks:
                    key = ("scores", kind.scoring_key(task))
                    found.scores[task.info.name] = cache(key, partial(json_scores, task))
                    advance(len(task.eval))
            else:
                found.scores.update(kind.score(subject, tasks, advance))
        for probe in probes:
            with bar(f"{probe.name}, {label}", 1) as advance:
                score = partial(probe.score, subject.model, kind.settings.micro_batch_size, subject.precision)
                by_name = cache(("probe", probe.fingerprint), score) if cache else score()
                found.probes.update({name: ProbeScore.model_validate(of) for name, of in by_name.items()})
                advance(1)
    return found
