"""Checkpoints by time inside a long task, from which the loop goes on with the very next step."""

import time

import torch
from torch import Tensor, nn

from clbench.training.checkpoint import Checkpoint, RunState, TaskProgress
from clbench.training.learner import Learner
from clbench.training.sharding import placed_like


class TimedCheckpoints:
    def __init__(self, learner: Learner, checkpoint: Checkpoint, state: RunState, minutes: float) -> None:
        self.resumed = state.progress
        """Where this task was interrupted, until the loop has resumed there."""
        self._learner = learner
        self._checkpoint = checkpoint
        self._state = state
        self._cost_so_far = state.cost.model_copy()
        self._seconds = minutes * 60
        self._last = time.monotonic()

    def due(self) -> bool:
        return self._learner.processes.on_main(lambda: time.monotonic() - self._last >= self._seconds)

    def save(self, position: TaskProgress, optimizer: torch.optim.Optimizer) -> None:
        learner = self._learner
        with learner.meter.paused():
            tensors = {
                f"{name}:{key}": torch.as_tensor(value)
                for name, weight in learner.named_parameters()
                for key, value in optimizer.state.get(weight, {}).items()
            }
            for rank, states in enumerate(learner.processes.gather(_random_states(learner.device))):
                tensors |= {f"{rank}:{device}": state for device, state in states.items()}
            self._checkpoint.save_in_task(learner, self._state, position, tensors)
        self._last = time.monotonic()

    def restore(self, position: TaskProgress, optimizer: torch.optim.Optimizer) -> None:
        learner = self._learner
        weights: dict[str, nn.Parameter] = dict(learner.named_parameters())
        with learner.meter.paused(), self._checkpoint.reading():
            for name, tensor in self._checkpoint.restore_in_task(learner, self._state, position):
                owner, _, key = name.rpartition(":")
                if (weight := weights.get(owner)) is not None:
                    optimizer.state[weight][key] = _as_kept(tensor, weight)
                elif owner == str(learner.processes.rank) and key in ("cpu", learner.device.type):
                    (torch if key == "cpu" else torch.get_device_module(key)).set_rng_state(tensor)
            if not optimizer.state and position.losses:
                raise ValueError("the optimiser's state is missing")
            # The hooks that have just run again were paid for before the interruption.
            for field, value in self._cost_so_far:
                setattr(self._state.cost, field, value)
        self.resumed, self._last = None, time.monotonic()


def _as_kept(tensor: Tensor, weight: Tensor) -> Tensor | int:
    """A saved part of the optimiser's state for `weight`. Its count of steps is a float only in torch's."""
    if tensor.ndim:
        return placed_like(tensor, weight).clone()
    return tensor.to(weight.device, copy=True) if tensor.is_floating_point() else int(tensor)


def _random_states(device: torch.device) -> dict[str, Tensor]:
    """Of the generators behind dropout."""
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state()
    return states
