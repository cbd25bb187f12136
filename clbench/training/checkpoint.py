"""A run's state after its last finished task, and inside the next, in safetensors and JSON."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError
from torch import AcceleratorError, Tensor

from clbench.config.disk import writing
from clbench.config.errors import UserError, first_line, reporting_memory
from clbench.data.examples import TaskInfo
from clbench.results.chat_checks import CheckedAnswer
from clbench.results.probes import ProbeScore
from clbench.results.schema import Cost, Curves
from clbench.results.stages import Stage
from clbench.results.store import replacing
from clbench.training.checksums import check_files, file_checksum, is_intact, with_checksum
from clbench.training.learner import Learner
from clbench.training.state import restore_state, split_state
from clbench.training.tensor_files import read_tensors, write_tensors


class Base(BaseModel):
    """The model that has the weights which a checkpoint leaves out."""

    address: str
    fingerprint: str


class TaskProgress(BaseModel):
    """How far the task after the last finished one has come."""

    phase: int
    phase_steps: int
    task_steps: int
    losses: list[float]
    extra_state: dict[str, Any] = {}
    unchanged: list[str] = []
    may_use_teacher: bool = True
    """A checkpoint that does not say may be that of a strategy with a teacher."""


class RunState(BaseModel):
    """Everything but tensors that a run has produced so far."""

    model_config = ConfigDict(serialize_by_alias=True)

    schema_version: Literal[3] = Field(default=3, alias="schema")
    files: dict[str, str] = {}
    """The checksum of each other file of the checkpoint."""
    tasks: list[TaskInfo] = []
    """All the tasks of the run; none until the base model is scored."""
    code: list[str] = []
    """The `Code.key` of each strategy."""
    tasks_done: int = 0
    scores: list[dict[str, Any]] = []
    probes: dict[str, dict[str, ProbeScore]] = {}
    chat_checks: dict[str, list[CheckedAnswer]] = {}
    training_loss: dict[str, list[float]] = {}
    curves: dict[str, Curves] = {}
    inner_stages: list[Stage] = []
    """The stages of `scores` that lie inside a task."""
    cost: Cost = Cost()
    trainable: list[str] = []
    base: Base | None = None
    unchanged: list[str] = []
    """The weights that are left out, because they are still those of `base`."""
    extra_state: dict[str, Any] = {}
    progress: TaskProgress | None = Field(default=None, alias="midway")


class Checkpoint:
    """The state file names the tensors and is replaced last, so a kill leaves one whole checkpoint."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoint"
        self.model_folder = self.folder / "model"
        """The configuration and tokenizer of the model before any growth."""
        self._state_file = self.folder / "state.json"

    def save(self, learner: Learner, state: RunState) -> None:
        """Saves the weights of `learner`, and `state`, after a task."""
        state.unchanged = learner.unchanged_weights()
        tensors, state.extra_state = split_state(learner, without=state.unchanged)
        state.trainable = [name for name, weight in learner.named_parameters() if weight.requires_grad]
        state.progress = None
        write_tensors(tensors, self._after_task(state), learner.processes)
        self._finish(learner, state)

    def save_in_task(
        self, learner: Learner, state: RunState, progress: TaskProgress, loop: dict[str, Tensor]
    ) -> None:
        """Saves a task that has come as far as `progress`. `loop` has the optimiser's and random states.

        The weights that the task began with stay too, because resuming runs its first hooks again.
        """
        progress.unchanged = learner.unchanged_weights()
        tensors, progress.extra_state = split_state(learner, without=progress.unchanged)
        state.progress, progress.may_use_teacher = progress, learner.teacher.is_used
        write_tensors(tensors, self._in_task(progress, state) / "learner", learner.processes)
        write_tensors(loop, self._in_task(progress, state) / "loop", learner.processes)
        self._finish(learner, state)

    def read(self) -> RunState:
        """The saved state, or an empty one if there is none."""
        if not self._state_file.exists():
            return RunState()
        with self.reading():
            content = self._state_file.read_bytes()
            stored = json.loads(content)
            has_checksums = stored.get("schema") != 1 or stored.get("files")
            if has_checksums and not is_intact(content):
                raise ValueError(f"{self._state_file.name} does not match its checksum")
            if stored.get("schema") in (1, 2):  # These hold every weight, and so name no base.
                stored["schema"] = 3
            return RunState.model_validate(stored)

    def verify(self) -> None:
        """Reads every file once, and refuses any that is not as it was written."""
        if (state := self.read()).files:
            with self.reading():
                check_files(self.folder, self._file_names(state), state.files)

    def restore(self, learner: Learner, state: RunState) -> None:
        with self.reading():
            _restore(learner, self._after_task(state), state)
        trainable = set(state.trainable)
        for name, weight in learner.named_parameters():
            weight.requires_grad_(name in trainable)

    def restore_in_task(
        self, learner: Learner, state: RunState, progress: TaskProgress
    ) -> Iterator[tuple[str, Tensor]]:
        """Returns the loop's own tensors."""
        folder = self._in_task(progress, state)
        if progress.may_use_teacher:
            learner.teacher.separate()
        _restore(learner, folder / "learner", progress)
        return read_tensors(folder / "loop")

    def copy_from(self, other: "Checkpoint") -> None:
        """Files are replaced and never changed, so hard links serve as copies where the disk has them."""
        self.remove()
        with replacing(self._state_file) as draft:
            skipped = shutil.ignore_patterns(self._state_file.name)
            shutil.copytree(
                other.folder, self.folder, ignore=skipped, copy_function=_link_or_copy, dirs_exist_ok=True
            )
            shutil.copyfile(other._state_file, draft)

    def remove(self) -> None:
        self._state_file.unlink(missing_ok=True)  # First, so that it never names weights that are gone.
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Calls the checkpoint damaged only if the fault does not lie with the machine that reads it."""
        try:
            with reporting_memory():
                yield
        except (AcceleratorError, PermissionError) as error:
            raise UserError(f"Cannot load the checkpoint in {self.folder}: {first_line(error)}.") from error
        except (OSError, ValueError, KeyError, AttributeError, RuntimeError, SafetensorError) as error:
            raise UserError(
                f"The checkpoint in {self.folder} is damaged, or from a newer clbench ({first_line(error)}). "
                "Restore that folder from a copy, or delete it and train the run again."
            ) from error

    def _finish(self, learner: Learner, state: RunState) -> None:
        kind = learner.kind
        state.base = Base(address=kind.pretrained.address, fingerprint=kind.record.fingerprint)
        learner.meter.note_peak()
        learner.processes.on_main(lambda: self._commit(learner, state))

    def _commit(self, learner: Learner, state: RunState) -> None:
        with writing(self.folder):
            if not self._state_file.exists():
                # What an interruption left may be hard links to another run's files.
                shutil.rmtree(self.model_folder, ignore_errors=True)
                learner.kind.pretrained.save_without_weights(self.model_folder, learner.model.backbone)
            # A file is never written twice, so only new ones need reading.
            state.files = {
                name: state.files.get(name) or file_checksum(self.folder / name)
                for name in self._file_names(state)
            }
            with replacing(self._state_file) as draft:
                draft.write_bytes(with_checksum(state.model_dump_json().encode()))
            for entry in self.folder.iterdir():
                if entry.is_dir() and entry not in self._folders(state):
                    shutil.rmtree(entry)

    def _folders(self, state: RunState) -> list[Path]:
        in_task = [self._in_task(state.progress, state)] if state.progress else []
        return [self.model_folder, self._after_task(state), *in_task]

    def _file_names(self, state: RunState) -> list[str]:
        """Hidden files are drafts, or a file manager's."""
        found = (path for folder in self._folders(state) for path in folder.rglob("[!.]*") if path.is_file())
        return sorted(path.relative_to(self.folder).as_posix() for path in found)

    def _after_task(self, state: RunState) -> Path:
        return self.folder / f"after-task-{state.tasks_done}"

    def _in_task(self, progress: TaskProgress, state: RunState) -> Path:
        return self.folder / f"in-task-{state.tasks_done + 1}-step-{progress.task_steps}"


def _restore(learner: Learner, folder: Path, saved: RunState | TaskProgress) -> None:
    if changed := set(saved.unchanged) - set(learner.unchanged_weights()):
        raise ValueError(f"it leaves out {min(changed)}, which is no longer the base model's")
    restore_state(learner, read_tensors(folder), saved.extra_state, learner.device, without=saved.unchanged)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
