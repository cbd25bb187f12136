"""Sends a run's curves to TensorBoard, Weights & Biases or MLflow, through accelerate."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import tracking

from clbench.config.errors import UserError, first_line, unknown
from clbench.reporting.progress import Reporter
from clbench.training.processes import Processes

TRACKERS = ("tensorboard", "wandb", "mlflow")
_PROJECT = "clbench"
_MOST_FAILURES = 3
"""A tracker is dropped after this many failures in a row, because each may stall training for minutes."""
_LONGEST_MLFLOW_NAME = 240


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        if name not in TRACKERS:
            raise unknown("tracker", name, TRACKERS)
        if name not in map(str, tracking.get_available_trackers()):
            raise UserError(f"--log-to {name} needs that package: pip install {name}")


class _Tracker:
    """One of accelerate's trackers. Once it has started, its errors are reported and never raised."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._failures, self._reported = name, 0, False
        try:
            self._tracker = _new_tracker(name, folder)
            self._tracker.start()
        except Exception as error:  # Each library has its own errors for a missing login or server.
            raise UserError(f"--log-to {name} could not start: {first_line(error)}") from error

    def configure(self, settings: Mapping[str, Any]) -> None:
        with self._reporting_errors():
            self._tracker.store_init_configuration(self._renamed(settings))

    def send(self, values: Mapping[str, float], step: int) -> None:
        if self._failures < _MOST_FAILURES:
            with self._reporting_errors():
                self._tracker.log(self._renamed(values), step=step)

    def finish(self, failed: bool) -> None:
        """accelerate's own `finish` would mark every run as a success."""
        with self._reporting_errors():
            if self._name == "mlflow":
                import mlflow

                mlflow.end_run("FAILED" if failed else "FINISHED")
            elif self._name == "wandb":
                self._tracker.run.finish(exit_code=int(failed))
            else:
                self._tracker.finish()

    def _renamed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        if self._name == "mlflow":
            return {mlflow_name(name): value for name, value in values.items()}
        return dict(values)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
            self._failures = 0
        except Exception as error:
            self._failures += 1
            if not self._reported:
                Reporter().say(
                    f"Note: --log-to {self._name} failed, and the run goes on: {first_line(error)}"
                )
                self._reported = True
            if self._failures == _MOST_FAILURES:
                Reporter().say(f"Note: --log-to {self._name} keeps failing, so it is sent nothing more.")


class Trackers:
    """With none, it does nothing. Only the first process of a run has any."""

    def __init__(self, started: Sequence[_Tracker] = ()) -> None:
        self._started = started
        self.step = 0
        """The optimiser steps of the whole run so far."""

    def send(self, values: Mapping[str, float]) -> None:
        if values:
            for tracker in self._started:
                tracker.send(values, self.step)


@contextmanager
def trackers_for(names: Sequence[str], folder: Path, settings: Mapping[str, Any]) -> Iterator[Trackers]:
    """`folder` is the run's. Its name names the run, and files go beside it. Every process calls this."""
    started: list[_Tracker] = []

    def start() -> None:
        for name in dict.fromkeys(names):
            started.append(_Tracker(name, folder))
            started[-1].configure({key: _plain(value) for key, value in settings.items()})

    failed = True
    try:
        Processes().on_main(start)
        yield Trackers(started)
        failed = False
    finally:
        for tracker in started:
            tracker.finish(failed)


def mlflow_name(name: str) -> str:
    """MLflow takes only short names that are plain paths. A hash keeps `c++` and `c##` apart."""
    parts = [re.sub(r"[^\w. -]|^\.|^$", "_", part) for part in name.split("/")]
    plain = "/".join(parts)[:_LONGEST_MLFLOW_NAME]
    if plain == name:
        return name
    return f"{plain}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


def _new_tracker(name: str, folder: Path) -> Any:
    if name == "tensorboard":
        return tracking.TensorBoardTracker(folder.name, folder.parent / "tensorboard")
    if name == "wandb":
        return tracking.WandBTracker(_PROJECT, name=folder.name, dir=folder.parent)
    return tracking.MLflowTracker(_PROJECT, run_name=folder.name)


def _plain(value: Any) -> Any:
    return value if isinstance(value, bool | int | float | str) else str(value)
