"""One real run with the strategy watched. Only this module of `check` knows how the harness calls it."""

import inspect
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from clbench.data.examples import Example, TaskInfo
from clbench.models.model import Model
from clbench.protocol.errors import UserError, first_line
from clbench.results.schema import Result
from clbench.strategy.base import Phase, Strategy
from clbench.strategy.combination import overrides
from clbench.strategy.context import Context
from clbench.training.foreign import ForeignLoop
from clbench.workflows.check.toys import TASKS, Toy, ToyRow, rows_in
from clbench.workflows.plan.registry import StrategyClass
from clbench.workflows.run.api import run

State = dict[str, bytes]


class Crash(Exception):
    """The strategy raised an error, or made the harness raise one."""


class _Stop(BaseException):
    """Ends a run as Ctrl-C would, where a strategy's `except Exception` cannot catch it."""


class Trial:
    """What was seen of one run. The model and the strategies are as the run left them."""

    model: Model
    result: Result

    def __init__(self, found: Sequence[StrategyClass], toy: Toy) -> None:
        self.parts: dict[str, Strategy] = {}
        self.trained: list[State] = []
        """After each task's training."""
        self.scored: list[State] = []
        """After the scoring that followed."""
        self.read: dict[int, set[ToyRow]] = defaultdict(set)
        """The rows that went into the model while each task was trained."""
        self.frozen: dict[tuple[int, str], bool] = {}
        """For each task and each weight that it left out of training, whether the weight stayed the same."""
        self.sizes: list[int] = []
        """The parameters beside the head, after each task."""
        self.penalties: dict[str, bool] = {}
        """For each part whose penalty was called, whether it ever had a gradient."""
        self._found = found
        self._toy = toy
        self._task = -1
        self._unfinished = 0  # The parts that have yet to end the task; none during scoring.
        self._stop_before: int | None = None
        self._chosen: set[nn.Parameter] | None = None  # The weights in this task's phases; None for all.

    @property
    def foreign(self) -> bool:
        return any(issubclass(part.cls, ForeignLoop) for part in self._found)

    def run(
        self,
        settings: Mapping[str, Any],
        scored: str = "test",
        out: Path | None = None,
        stop_before: int | None = None,
        inside_task: bool = False,
    ) -> "Trial":
        """Stops before the task `stop_before`; if that is one past the last, before the last scoring.

        With `inside_task` it saves after every step, and stops a few steps into the last task.
        """
        self._stop_before, self._inside_task = stop_before, inside_task
        options: dict[str, Any] = {"checkpoint_minutes": 0} if inside_task else {}
        watched: Any = [replace(part, cls=self._watched(part)) for part in self._found]
        stream, model = self._toy.stream(scored), self._toy.model()
        out = out or Path(tempfile.mkdtemp(dir=self._toy.folder))
        try:
            self.result = run(watched, stream, model=model, settings=settings, out=out, quiet=True, **options)
            self.scored.append(self.state())
        except _Stop:
            pass
        except Exception as error:
            if isinstance(error, UserError) and self._task < 0:
                raise  # The request was refused before any training.
            doing = "training" if self._unfinished else "scoring or saving after"
            when = f"while {doing} {TASKS[self._task]}" if self._task >= 0 else "before training"
            raise self._crash(error, when) from error
        return self

    def state(self) -> State:
        """What a checkpoint would hold."""
        return {
            f"{owner}.{name}": _content(value)
            for owner, module in self._modules().items()
            for name, value in module.state_dict().items()
        }

    @torch.no_grad()
    def predict(self, texts: Sequence[str], task_id: int | None = None) -> list[Tensor]:
        """The logits and routing of each text, from one batch."""
        encoded = self.model.tokenizer(list(texts), padding=True, return_tensors="pt")
        ids, real = (encoded[key].to(self.model.backbone.device) for key in ("input_ids", "attention_mask"))
        inputs, logit_rows = self._toy.kind.toy.inputs(ids, real)
        if task_id is None and self.predictor.traits.task_id == "required":
            task_id = 0
        try:
            output = self.predictor(self.model, inputs, task_id)
            logits = output.logits.split(logit_rows)
        except Exception as error:
            raise self._crash(error, f"on a batch of {len(texts)} with task_id={task_id}") from error
        routes = [ids.new_empty(0)] * len(texts) if output.routing is None else output.routing
        return [torch.cat([row.flatten(), route]).float() for row, route in zip(logits, routes, strict=True)]

    @property
    def predictor(self) -> Strategy:
        """The part whose `forward` answers."""
        return max(self.parts.values(), key=lambda part: overrides(type(part), "forward"))

    def _modules(self) -> dict[str, nn.Module]:
        return {"model": self.model, **self.parts}

    def _weights(self) -> dict[nn.Parameter, str]:
        modules = self._modules().items()
        return {w: f"{owner}.{name}" for owner, module in modules for name, w in module.named_parameters()}

    def _watched(self, found: StrategyClass) -> type[Strategy]:
        """A subclass that tells this trial what happens, and overrides no hook that has to have one owner."""
        cls: Any = found.cls

        def start(part: Strategy, settings: Any = None) -> None:
            cls.__init__(part, settings)
            self.parts[found.name] = part

        def grow(part: Strategy, model: Model, task: TaskInfo) -> None:
            if task.index != self._task:
                self._begin(model, task.index)
            cls.grow(part, model, task)

        def phases(*arguments: Any) -> Iterator[Phase]:
            self._chosen = set()
            for phase in cls.phases(*arguments):
                weights = list(phase.parameters)
                self._chosen.update(weights)
                yield replace(phase, parameters=weights)

        def batch(part: Strategy, rows: list[Example], ctx: Context) -> list[Example]:
            if self._inside_task and (ctx.task.index, ctx.step) == (len(TASKS) - 1, 2):
                raise _Stop
            return cls.batch(part, rows, ctx)

        def penalty(*arguments: Any) -> Any:
            value = cls.penalty(*arguments)
            self.penalties[found.name] = self.penalties.get(found.name) or self._has_gradient(value)
            return value

        last = "train_task" if issubclass(cls, ForeignLoop) else "end_task"

        def end(*arguments: Any) -> Any:
            value = getattr(cls, last)(*arguments)
            self._unfinished -= 1
            if not self._unfinished:
                self._end()
            return value

        optional: dict[str, Callable[..., Any]] = {"phases": phases, "penalty": penalty}
        hooks = {name: hook for name, hook in optional.items() if overrides(cls, name)}
        members = {"__module__": cls.__module__, "__init__": start, "grow": grow, "batch": batch, last: end}
        return type(cls.__name__, (cls,), members | hooks)

    def _begin(self, model: Model, task: int) -> None:
        if task == self._stop_before:
            raise _Stop
        if self._task < 0:
            self.model = model
            # A lambda, because copying the model would copy a bound method's object, and lose its notes.
            model.backbone.get_input_embeddings().register_forward_pre_hook(lambda _, ids: self._note(ids[0]))
        if self.trained:
            # The harness has already added the new task's classes to the head.
            state, before = self.state(), self.trained[-1]
            self.scored.append(
                {k: v for k, v in state.items() if k in before or not k.startswith("model.head.")}
            )
        self._task, self._unfinished = task, len(self.parts)
        self._before = {weight: _content(weight) for weight in self._weights()}
        self._chosen = None

    def _note(self, token_ids: Tensor) -> None:
        if self._unfinished:
            self.read[self._task] |= rows_in(token_ids.flatten().tolist())

    def _has_gradient(self, value: Any) -> bool:
        if not (isinstance(value, Tensor) and value.requires_grad):
            return False
        weights = [weight for weight in self._weights() if weight.requires_grad]
        gradients = torch.autograd.grad(value.sum(), weights, retain_graph=True, allow_unused=True)
        return any(gradient is not None and bool(gradient.to_dense().any()) for gradient in gradients)

    def _end(self) -> None:
        weights = self._weights()
        self.trained.append(self.state())
        self.sizes.append(sum(weight.numel() for weight in weights.keys() - {*self.model.head.parameters()}))
        if self._chosen:
            # As in the cost, a weight that a hook unfroze for its own optimiser counts as trained.
            frozen = {weight for weight in weights.keys() - self._chosen if not weight.requires_grad}
        else:
            frozen = set() if self._chosen is None else {*self.model.backbone.parameters()}
        for weight, before in self._before.items():
            if weight in frozen:
                self.frozen[self._task, weights[weight]] = _content(weight) == before
        if self._task + 1 == self._stop_before == len(TASKS):
            raise _Stop

    def _crash(self, error: Exception, when: str) -> Crash:
        """Names the innermost line of the strategy's own code."""
        classes = {cls for part in self._found for cls in part.cls.__mro__ if cls not in ForeignLoop.__mro__}
        functions = (value for cls in classes for value in vars(cls).values() if inspect.isfunction(value))
        files = {function.__code__.co_filename for function in functions}
        frames = traceback.extract_tb(error.__traceback__)
        if own := [frame for frame in frames if frame.filename in files]:
            where = f"in {own[-1].name} ({own[-1].filename}:{own[-1].lineno})"
        else:
            where = f"in {frames[-1].name}, outside the strategy, so look at what its hooks return"
        if isinstance(error, UserError):
            return Crash(f"It was stopped {when}: {error}")
        return Crash(f"It crashed {when}, {where}. {type(error).__name__}: {first_line(error)}")


def _content(value: Any) -> bytes:
    if isinstance(value, Tensor):
        return value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
    return repr(value).encode()
