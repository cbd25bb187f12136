"""Trains as a run does, but scores only at the end."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from clbench.config.request import CHECKPOINT_MINUTES
from clbench.kinds.base import Task
from clbench.reporting.progress import Reporter
from clbench.training.checkpoint import Checkpoint, RunState
from clbench.training.learner import Learner
from clbench.training.trackers import Trackers
from clbench.training.trainer import StreamTrainer


class TrialRunner(StreamTrainer):
    def __init__(
        self,
        learner: Learner,
        seed: int,
        objective: Callable[[], Any] | None = None,
        between_steps: Callable[[Task, int], None] = lambda task, steps: None,
    ) -> None:
        """Prepares a trial of `learner` with this `seed`.

        `objective` judges the trained model; by default, it is scored as at the end of a run. `between_steps`
        is told the steps made in each task, and may end the trial by raising an exception.
        """
        super().__init__(learner, seed, Reporter(quiet=True), (), math.inf, Trackers())
        self._objective, self._between_steps = objective, between_steps
        self._checks_chats = False
        self.outcome: Any = None
        """What the objective gave."""

    def run(self, checkpoint: Checkpoint | None = None) -> RunState:
        """Trains, going on from `checkpoint` if there is one. Raises `Diverged` as a run does."""
        if checkpoint:
            self._checkpoint_minutes = CHECKPOINT_MINUTES
        state = checkpoint.read() if checkpoint else RunState()
        self.finish(state, checkpoint or _NoCheckpoint(Path()), keep_checkpoint=False)
        return state

    def _score_inside(self, state: RunState, steps: int) -> None:
        self._between_steps(self._kind.tasks[state.tasks_done], steps)

    def _score(self, state: RunState, done: int) -> list[dict[str, Any]]:
        if done == len(self._kind.tasks):
            self.outcome = self._objective() if self._objective else super()._score(state, done)[0]
        return []


class _NoCheckpoint(Checkpoint):
    def save(self, learner: Learner, state: RunState) -> None:
        """Nothing is written for a trial that will never be resumed."""
