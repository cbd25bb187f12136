"""A run's state after its last finished task, in safetensors and JSON."""

import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from ..errors import UserError, first_line
from ..results.schema import Cost
from ..results.store import replacing
from .learner import Learner
from .state import restore_state, split_state


class RunState(BaseModel):
    """Everything but tensors that a run has produced so far."""

    model_config = ConfigDict(serialize_by_alias=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    tasks_done: int = 0
    scores: list[dict[str, Any]] = []
    training_loss: dict[str, list[float]] = {}
    cost: Cost = Cost()
    trainable: list[str] = []
    extra_state: dict[str, Any] = {}


class Checkpoint:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoint"
        self._state_file = self.folder / "state.json"

    def save(self, learner: Learner, state: RunState) -> None:
        """The state file names the weights and is replaced last, so a kill leaves one whole checkpoint."""
        self.folder.mkdir(exist_ok=True)
        tensors, state.extra_state = split_state(learner)
        state.trainable = [name for name, weight in learner.named_parameters() if weight.requires_grad]
        buffers = dict(learner.named_buffers(remove_duplicate=False))
        # safetensors refuses views of one another, which a strategy's buffers may be.
        tensors = {name: (t.clone() if name in buffers else t).contiguous() for name, t in tensors.items()}
        weights = self._weights_file(state)
        with replacing(weights) as draft:
            try:
                save_file(tensors, draft)
            except SafetensorError as error:  # How it reports a full disk.
                raise UserError(f"Cannot write {weights}: {first_line(error)}.") from error
        with replacing(self._state_file) as draft:
            draft.write_text(state.model_dump_json(), encoding="utf-8")
        for stale in set(self.folder.iterdir()) - {weights, self._state_file}:
            stale.unlink()

    def read(self) -> RunState:
        """The saved state, or an empty one if no task has finished."""
        if not self._state_file.exists():
            return RunState()
        try:
            return RunState.model_validate_json(self._state_file.read_bytes())
        except ValueError as error:
            raise self._unusable(error) from error

    def restore(self, learner: Learner, state: RunState) -> None:
        try:
            restore_state(learner, load_file(self._weights_file(state)), state.extra_state, learner.device)
        except (OSError, ValueError, KeyError, AttributeError, RuntimeError, SafetensorError) as error:
            raise self._unusable(error) from error
        trainable = set(state.trainable)
        for name, weight in learner.named_parameters():
            weight.requires_grad_(name in trainable)

    def remove(self) -> None:
        self._state_file.unlink(missing_ok=True)  # First, so that it never names weights that are gone.
        shutil.rmtree(self.folder, ignore_errors=True)

    def _weights_file(self, state: RunState) -> Path:
        return self.folder / f"after-task-{state.tasks_done}.safetensors"

    def _unusable(self, error: Exception) -> UserError:
        return UserError(
            f"The checkpoint in {self.folder} is damaged, or from a newer clbench ({first_line(error)}). "
            "Delete that folder to start the run afresh."
        )
