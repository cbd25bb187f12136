"""Real runs on a toy stream, which record what the strategy does in its hooks."""

import inspect
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from clbench.config.errors import UserError, first_line
from clbench.data.examples import Example, TaskInfo
from clbench.models.model import Inputs, Model
from clbench.runs.check.stored_rows import class_attributes
from clbench.runs.check.toys import FIXED_SETTINGS, MIXED_BATCH, TASKS, TRAIN_ROWS, Toy, ToyRow, rows_in
from clbench.runs.plan.registry import StrategyClass
from clbench.runs.run.api import run
from clbench.strategy.base import Phase, Strategy
from clbench.strategy.context import Context
from clbench.strategy.hooks import overrides
from clbench.training.foreign import ForeignLoop

State = dict[str, bytes]
StopAt = Literal["after first task", "inside last task", "before last scoring"]
_SETTINGS = {"lr": 0.01, "batch_size": 8, "micro_batch_size": 2 * TRAIN_ROWS}
"""They replace a strategy's own defaults, which are meant for real models."""


class Crash(Exception):
    """The strategy raised an error, or made the harness raise one."""


class _Stop(BaseException):
    """Ends a run as Ctrl-C would, where a strategy's `except Exception` cannot catch it."""


class Trial:
    """Runs the strategy, and keeps the model and the parts as the run left them."""

    model: Model

    def __init__(
        self,
        found: Sequence[StrategyClass],
        toy: Toy,
        settings: Mapping[str, Any],
        test_split: str = "test",
        out: Path | None = None,
        stop: StopAt | None = None,
    ) -> None:
        self._found, self._toy, self._stop = found, toy, stop
        self.parts: dict[str, Strategy] = {}
        self.after_training: list[State] = []
        self.after_scoring: list[State] = []
        self.rows_read: dict[int, set[ToyRow]] = defaultdict(set)
        """The rows that went into the model while each task was trained."""
        self.stayed_frozen: dict[tuple[int, str], bool] = {}
        """For each task and each weight that it left out of training, whether the weight stayed the same."""
        self.sizes: list[int] = []
        """The number of parameters outside the head, after each task."""
        self.penalties_with_gradient: set[str] = set()
        self._task = -1
        self._parts_training = 0  # Those that have yet to end the task; none during scoring.
        self._trainable: set[nn.Parameter] | None = None  # The weights in this task's phases; None for all.

        before = self._class_state()
        settings = {**_SETTINGS, **toy.kind.toy.settings, **settings, **FIXED_SETTINGS}
        self._run(toy.stream(test_split), settings, out or Path(tempfile.mkdtemp(dir=toy.folder)))
        if stop in (None, "before last scoring"):
            self.predictions = self.predict(MIXED_BATCH)  # Now, because a check may disturb the strategy.
        self.changed_on_class = [name for name, now in self._class_state().items() if now != before.get(name)]

    @property
    def has_foreign_loop(self) -> bool:
        return any(issubclass(part.cls, ForeignLoop) for part in self._found)

    def _run(self, stream: Path, settings: Mapping[str, Any], out: Path) -> None:
        options: dict[str, Any] = {"checkpoint_minutes": 0} if self._stop == "inside last task" else {}
        options["keep_checkpoint"] = False
        watched: Any = [replace(part, cls=self._watched(part)) for part in self._found]
        model = self._toy.model()
        try:
            self.result = run(watched, stream, model=model, settings=settings, out=out, quiet=True, **options)
            self.after_scoring.append(self.state())
        except _Stop:
            pass
        except Exception as error:
            if isinstance(error, UserError) and self._task < 0:
                raise  # The request was refused before any training.
            doing = "training" if self._parts_training else "scoring or saving after"
            when = f"while {doing} {TASKS[self._task]}" if self._task >= 0 else "before training"
            raise self._crash(error, when) from error

    def _class_state(self) -> dict[str, str]:
        return {name: repr(value) for p in self._found for name, value in class_attributes(p.cls).items()}

    def state(self) -> State:
        """What a checkpoint would hold."""
        return {
            f"{owner}.{name}": _content(value)
            for owner, module in self._modules().items()
            for name, value in module.state_dict().items()
        }

    def inputs(self, texts: Sequence[str]) -> tuple[Inputs, list[int]]:
        encoded = self.model.tokenizer(list(texts), padding=True, return_tensors="pt")
        ids, real = (encoded[key].to(self.model.backbone.device) for key in ("input_ids", "attention_mask"))
        return self._toy.kind.toy.inputs(ids, real)

    @torch.no_grad()
    def predict(self, texts: Sequence[str], task_id: int | None = None) -> list[Tensor]:
        """The logits and routing of each text, from one batch."""
        inputs, logit_rows = self.inputs(texts)
        if task_id is None and self.predictor.traits.task_id == "required":
            task_id = 0
        try:
            output = self.predictor(self.model, inputs, task_id)
            logits = output.logits.split(logit_rows)
        except Exception as error:
            raise self._crash(error, f"on a batch of {len(texts)} with task_id={task_id}") from error
        routes = [inputs.input_ids.new_empty(0)] * len(texts) if output.routing is None else output.routing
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
        """A subclass whose hooks report to this trial."""
        cls: Any = found.cls

        def start(part: Strategy, settings: Any = None) -> None:
            cls.__init__(part, settings)
            self.parts[found.name] = part

        def grow(part: Strategy, model: Model, task: TaskInfo) -> None:
            if task.index != self._task:
                self._begin(model, task.index)
            cls.grow(part, model, task)

        def phases(*arguments: Any) -> Iterator[Phase]:
            self._trainable = set()
            for phase in cls.phases(*arguments):
                weights = list(phase.parameters)
                self._trainable.update(weights)
                yield replace(phase, parameters=weights)

        def batch(part: Strategy, rows: list[Example], ctx: Context) -> list[Example]:
            if self._stop == "inside last task" and (ctx.task.index, ctx.step) == (len(TASKS) - 1, 2):
                raise _Stop
            return cls.batch(part, rows, ctx)

        def penalty(*arguments: Any) -> Any:
            value = cls.penalty(*arguments)
            if found.name not in self.penalties_with_gradient and self._has_gradient(value):
                self.penalties_with_gradient.add(found.name)
            return value

        last = "train_task" if issubclass(cls, ForeignLoop) else "end_task"

        def end(*arguments: Any) -> Any:
            value = getattr(cls, last)(*arguments)
            if self._parts_training == 1 and last == "end_task":
                arguments[-1].when_done.append(self._end)  # Weights are consolidated after this hook.
            elif self._parts_training == 1:
                self._end()
            else:
                self._parts_training -= 1
            return value

        # Only where the strategy has them: the harness treats a part that overrides one differently.
        optional: dict[str, Callable[..., Any]] = {"phases": phases, "penalty": penalty}
        hooks = {name: hook for name, hook in optional.items() if overrides(cls, name)}
        members = {"__module__": cls.__module__, "__init__": start, "grow": grow, "batch": batch, last: end}
        return type(cls.__name__, (cls,), members | hooks)

    def _begin(self, model: Model, task: int) -> None:
        if self._stop == "after first task" and task == 1:
            raise _Stop
        if self._task < 0:
            self.model = model
            # Not a bound method: a deep copy of the model would then report to a copy of this trial.
            model.backbone.get_input_embeddings().register_forward_pre_hook(lambda _, x: self._record(x[0]))
        if self.after_training:
            # The harness has already added the new task's classes to the head.
            state, before = self.state(), self.after_training[-1]
            self.after_scoring.append(
                {k: v for k, v in state.items() if k in before or not k.startswith("model.head.")}
            )
        self._task, self._parts_training = task, len(self.parts)
        self._before = {weight: _content(weight) for weight in self._weights()}
        self._trainable = None

    def _record(self, token_ids: Tensor) -> None:
        if self._parts_training:
            self.rows_read[self._task] |= rows_in(token_ids.flatten().tolist())

    def _has_gradient(self, value: Any) -> bool:
        if not (isinstance(value, Tensor) and value.requires_grad):
            return False
        weights = [weight for weight in self._weights() if weight.requires_grad]
        gradients = torch.autograd.grad(value.sum(), weights, retain_graph=True, allow_unused=True)
        return any(gradient is not None and bool(gradient.to_dense().any()) for gradient in gradients)

    def _end(self) -> None:
        weights, self._parts_training = self._weights(), 0
        self.after_training.append(self.state())
        self.sizes.append(sum(weight.numel() for weight in weights.keys() - {*self.model.head.parameters()}))
        if self._trainable:
            # A weight that a hook unfroze for its own optimiser counts as trained, as in a run's cost.
            frozen = {weight for weight in weights.keys() - self._trainable if not weight.requires_grad}
        else:
            frozen = set() if self._trainable is None else {*self.model.backbone.parameters()}
        for weight, before in self._before.items():
            if weight in frozen:
                self.stayed_frozen[self._task, weights[weight]] = _content(weight) == before
        if self._stop and self._task == len(TASKS) - 1:  # Also if it had too few steps to stop inside.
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


@dataclass
class Subject:
    """A strategy under check on one kind of task, with the runs that the checks share."""

    found: Sequence[StrategyClass]
    toy: Toy
    settings: Mapping[str, Any]

    def trial(self, changes: Mapping[str, Any] | None = None, **options: Any) -> Trial:
        return Trial(self.found, self.toy, {**self.settings, **(changes or {})}, **options)

    @cached_property
    def first(self) -> Trial:
        return self.trial()

    @cached_property
    def second(self) -> Trial:
        return self.trial()

    @cached_property
    def resumed(self) -> Trial:
        """Interrupted after the first task, and again inside the last."""
        out = self.toy.folder / "resumed"
        self.trial(out=out, stop="after first task")
        self.trial(out=out, stop="inside last task")
        return self.trial(out=out)


def _content(value: Any) -> bytes:
    if isinstance(value, Tensor):
        return value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
    return repr(value).encode()
