"""How a row of a ranked board was tuned. Each of the row's results carries it."""

from typing import Any

from pydantic import Field

from clbench.results.record import Record


class TuningTrial(Record):
    settings: dict[str, Any]
    score: float | None
    """On validation data; None if the training diverged."""


class Submission(Record):
    board: str
    row: str
    """The strategy, with the settings that were fixed rather than tuned."""
    trials: list[TuningTrial] = Field(min_length=1)

    def best(self, sign: int) -> TuningTrial:
        """The first with the best score. `sign` is -1 where lower is better."""
        return max(self.trials, key=lambda trial: (trial.score is not None, sign * (trial.score or 0)))
