"""Sends a run's curves to TensorBoard, Weights & Biases or MLflow, through accelerate."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import tracking

from clbench.protocol.errors import UserError, first_line, unknown

TRACKERS = ("tensorboard", "wandb", "mlflow")
_PROJECT = "clbench"


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        if name not in TRACKERS:
            raise unknown("tracker", name, TRACKERS)
        if name not in map(str, tracking.get_available_trackers()):
            raise UserError(f"--log-to {name} needs that package: pip install {name}")


class Trackers:
    """With none, it does nothing. Only the first process of a run sends anything."""

    def __init__(self, started: Sequence[Any] = ()) -> None:
        self._started = started
        self.step = 0
        """The optimiser steps of the whole run so far."""

    def send(self, values: Mapping[str, float]) -> None:
        for tracker in self._started if values else ():
            tracker.log(dict(values), step=self.step)


@contextmanager
def trackers_for(names: Sequence[str], folder: Path, settings: Mapping[str, Any]) -> Iterator[Trackers]:
    """`folder` is the run's. Its name names the run, and files go beside it."""
    started = []
    try:
        for name in dict.fromkeys(names):
            try:
                tracker = _new_tracker(name, folder)
                tracker.start()
                started.append(tracker)
                tracker.store_init_configuration({key: _plain(value) for key, value in settings.items()})
            except Exception as error:  # Each library has its own errors for a missing login or server.
                raise UserError(f"--log-to {name} could not start: {first_line(error)}") from error
        yield Trackers(started)
    finally:
        for tracker in started:
            tracker.finish()


def _new_tracker(name: str, folder: Path) -> Any:
    if name == "tensorboard":
        return tracking.TensorBoardTracker(folder.name, folder.parent / "tensorboard")
    if name == "wandb":
        return tracking.WandBTracker(_PROJECT, name=folder.name, dir=folder.parent)
    return tracking.MLflowTracker(_PROJECT, run_name=folder.name)


def _plain(value: Any) -> Any:
    return value if isinstance(value, bool | int | float | str) else str(value)
