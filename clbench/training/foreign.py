"""The base of a strategy that brings another library's training loop. It is not public."""

from clbench.kinds.base import Task
from clbench.results.schema import Cost
from clbench.strategy.base import Strategy
from clbench.strategy.combination import Combination
from clbench.training.learner import Learner


class ForeignLoop(Strategy):
    """Runs alone and in one process. Its state lives in the other library, so it cannot be resumed."""

    def train_task(self, learner: Learner, task: Task, seed: int, cost: Cost) -> list[float]:
        """Takes the place of the loop and of its hooks. Returns the loss of each step."""
        raise NotImplementedError


def foreign_loop(strategy: Combination) -> ForeignLoop | None:
    return next((part for part in strategy.parts if isinstance(part, ForeignLoop)), None)
