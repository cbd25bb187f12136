"""The points of a run at which the model is scored."""

from collections.abc import Sequence

from pydantic import NonNegativeInt

from clbench.results.record import Record


class Stage(Record):
    name: str
    tasks_done: NonNegativeInt
    step: int | None = None
    """For a stage inside the next task: the optimiser steps made in it."""

    @property
    def tasks_begun(self) -> int:
        return self.tasks_done if self.step is None else self.tasks_done + 1

    @property
    def ends_task(self) -> bool:
        return self.tasks_done > 0 and self.step is None

    def is_whole(self, whole_stages: Sequence[int] | None) -> bool:
        """Whether all tasks are scored here, and not only the latest. The base model's stage always is."""
        if whole_stages is None or not self.tasks_begun:
            return True
        return self.ends_task and self.tasks_done in whole_stages

    @classmethod
    def after(cls, tasks: Sequence[str], done: int) -> "Stage":
        return cls(name=f"after {tasks[done - 1]}" if done else "base model", tasks_done=done)

    @classmethod
    def inside(cls, tasks: Sequence[str], done: int, step: int) -> "Stage":
        return cls(name=f"{tasks[done]}, step {step}", tasks_done=done, step=step)
