"""Fits a search into its minutes, from the speed at which this machine was seen to score."""

import math
import time
from dataclasses import dataclass

from clbench.kinds import Kind
from clbench.kinds.generation.kind import Generation
from clbench.tuning.advise.scoring import count_tokens

_WANTED_TRIALS = 4
"""The first trial is usually close to the best, so a few long trials tell more than many short ones."""
_TRAINING_COST = 4
"""The time of a token in training, as a multiple of one in scoring."""
_WRITING_COST = 3
"""The same for a token of an answer that the model writes."""
_SCALES = 2
"""The number of scales at which a trial is usually scored."""
_FEWEST_STEPS = 12
_SAFETY_FACTOR = 1.3


class OutOfTime(Exception):
    """The search has no time left for this trial."""


@dataclass
class Clock:
    started: float
    seconds: float
    loading: float = 0
    """The seconds that a model takes to load."""
    scoring: float = 0
    """The seconds of one scoring on validation rows."""
    per_token: float = 0
    reserve: float = 0
    """The seconds that are kept back for the test rows."""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        """The seconds that are left for trials."""
        return self.seconds - self.elapsed - self.reserve

    def check(self) -> None:
        if self.left < _SCALES * self.scoring:  # That is about the longest stretch until the next check.
            raise OutOfTime

    def keep_back(self, on_test: Kind) -> None:
        """Reserves time to score the base model, the recommendation and plain training on test rows."""
        tokens = count_tokens(on_test.scored_after(0))
        if isinstance(on_test, Generation):
            tokens += _WRITING_COST * sum(
                on_test.new_tokens(row) for task in on_test.tasks for row in task.eval
            )
        self.reserve = 3 * _SAFETY_FACTOR * (self.loading + tokens * self.per_token)

    def affordable_size(self, kind: Kind) -> int:
        """The examples of each task that a trial may train on, so that enough trials fit."""
        batch, epochs = kind.settings.batch_size, kind.settings.epochs
        tokens = sum(
            sum(len(row.context) + len(row.tokens) for row in task.train) / len(task.train)
            for task in kind.tasks
        )
        scoring = _SCALES * self.scoring
        # Training for less time than the scoring takes would save little, and show little.
        seconds = max(self.left / _WANTED_TRIALS - self.loading - scoring, min(scoring, self.left / 8))
        steps = seconds / (_TRAINING_COST * self.per_token * tokens * batch * epochs)
        return batch * max(int(steps), math.ceil(_FEWEST_STEPS / epochs))
