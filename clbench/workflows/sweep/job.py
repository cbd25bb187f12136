"""One checked run of a sweep."""

from dataclasses import dataclass
from pathlib import Path

from clbench.workflows.run.many import Attempt
from clbench.workflows.sweep.grid import Run


@dataclass(frozen=True)
class Job:
    run: Run
    home: Path
    """What the run's paths are relative to."""
    out: Path
    name: str
    """The same only for runs that must give the same numbers."""
    finished: Path | None
    """Its result, if it had one when it was planned."""
    strategy: str
    variant: str
    """The same for runs that differ in no setting."""
    model: str
    tasks: list[str]
    train_tokens: int
    scored_tokens: int

    def attempt(self, log_folder: Path) -> Attempt:
        return Attempt(self.run.request(), self.out, self.home, log_folder / f"{self.name}.log")
