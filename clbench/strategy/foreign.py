"""The base of a strategy that brings another library's training loop. It is not public."""

from typing import TYPE_CHECKING

from .base import Strategy

if TYPE_CHECKING:
    from ..kinds.base import Task
    from ..results.schema import Cost
    from ..training.learner import Learner


class ForeignLoop(Strategy):
    """Runs alone and in one process. Its state lives in the other library, so it cannot be resumed."""

    def train_task(self, learner: "Learner", task: "Task", seed: int, cost: "Cost") -> list[float]:
        """Takes the place of the loop and of its hooks. Returns the loss of each step."""
        raise NotImplementedError
