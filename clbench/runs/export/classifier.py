"""An exported classifier: a plain backbone, with its head and any experts or router beside it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from clbench.config.errors import UserError, explain, first_line, reporting_memory, unknown
from clbench.data.examples import TaskInfo
from clbench.data.rows import Row, clean_text
from clbench.kinds.classification.kind import Classification
from clbench.runs.export.restore import OwnStrategies, grown_learner, plain_settings, stored_strategies
from clbench.training.checksums import check_files, file_checksum
from clbench.training.learner import Learner
from clbench.training.processes import Processes
from clbench.training.state import restore_state, split_state

CARD_FILE = "classifier.json"
_WEIGHTS_FILE = "classifier.safetensors"


class Card(BaseModel):
    """The contents of `classifier.json`."""

    model_config = ConfigDict(serialize_by_alias=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    classes: list[str]
    tasks: list[TaskInfo] = Field(min_length=1)
    settings: dict[str, Any]
    strategy_settings: dict[str, dict[str, Any]]
    """Of the strategies that take part in a prediction."""
    code: dict[str, str]
    """A hash of the source of each that is not built in."""
    extra_state: dict[str, Any] = {}
    files: dict[str, str] = {}
    """The checksum of each file of weights. Early exports have none."""


class Classifier:
    """A trained classifier, as `load_classifier` returns it."""

    def __init__(self, learner: Learner, kind: Classification, classes: list[str]) -> None:
        self.classes = classes
        self.tasks = [task.info.name for task in kind.tasks]
        self._learner = learner
        self._kind = kind

    @torch.no_grad()
    def predict(self, texts: Iterable[str | tuple[str, str]], task: str | None = None) -> list[str]:
        """Returns the class of each of `texts`, which are strings or pairs of strings.

        It chooses among all classes, or among those of the task that `task` names.
        """
        if isinstance(texts, str):
            raise UserError('predict takes a list of texts. For one, write predict(["..."]).')
        if task is None and self._learner.task_id_use == "required":
            raise UserError(f"This classifier needs the task of its texts: one of {', '.join(self.tasks)}.")
        if task is not None and task not in self.tasks:
            raise unknown("task", task, self.tasks)
        index = None if task is None else self.tasks.index(task)
        examples = (self._kind.example(_row(text, n), index or 0, ()) for n, text in enumerate(texts, 1))
        found: dict[int, int] = {}
        for positions, batch in self._kind.batches(examples):
            task_id = None if self._learner.task_id_use == "ignored" else index
            logits = self._learner.predict(batch.inputs, task_id).logits
            logits = logits if task is None else self._kind.within_task(logits, batch)
            found.update(zip(positions, logits.argmax(-1).tolist(), strict=True))
        return [self.classes[found[position]] for position in range(len(found))]


def load_classifier(path: str | Path, strategy: OwnStrategies = ()) -> Classifier:
    """Loads the classifier that `clbench export` wrote to the folder `path`.

    If the run had a strategy of your own, give it again as `strategy`: a class, "file.py:Class", or a list.
    """
    learner, kind, card = load_learner(Path(path).expanduser(), strategy, Processes().device)
    return Classifier(learner, kind, card.classes)


def save_classifier(learner: Learner, card: Card, plain: Mapping[str, Tensor], folder: Path) -> None:
    """Saves all of the learner but the tensors in `plain`, which the backbone's own files hold."""
    tensors, card.extra_state = split_state(learner)
    elsewhere = {tensor.data_ptr() for tensor in plain.values()}
    own = {name: t.clone().contiguous() for name, t in tensors.items() if t.data_ptr() not in elsewhere}
    save_file(own, folder / _WEIGHTS_FILE)
    card.files = {path.name: file_checksum(path) for path in sorted(folder.glob("*.safetensors"))}
    (folder / CARD_FILE).write_text(card.model_dump_json(indent=1), encoding="utf-8")


def load_learner(
    folder: Path, own: OwnStrategies, device: torch.device
) -> tuple[Learner, Classification, Card]:
    card_file = folder / CARD_FILE
    try:
        card = Card.model_validate_json(card_file.read_bytes())
    except OSError as error:
        raise UserError(f"{folder} holds no classifier. `clbench export RUN DIR` writes one.") from error
    except ValidationError as error:
        raise UserError(f"{card_file} is damaged, or from a newer clbench: {explain(error)}.") from error
    try:
        check_files(folder, card.files.keys() & {path.name for path in folder.iterdir()}, card.files)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder} is damaged: {first_line(error)}.") from error
    kind = Classification(Classification.open_model(str(folder.absolute())), plain_settings(card.settings))
    kind.load_weights()
    loaded = set(kind.model.backbone.parameters())
    parts = stored_strategies(card.strategy_settings, card.code, own)
    learner = grown_learner(kind, parts, card.tasks, device)
    tensors = {name: weight.detach() for name, weight in learner.named_parameters() if weight in loaded}
    try:
        with reporting_memory():
            tensors |= load_file(folder / _WEIGHTS_FILE)
            restore_state(learner, tensors.items(), card.extra_state, device)
    except (OSError, ValueError, KeyError, AttributeError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{folder / _WEIGHTS_FILE} is damaged: {first_line(error)}.") from error
    return learner, kind, card


def _row(text: str | tuple[str, str], number: int) -> Row:
    parts = text if isinstance(text, tuple | list) else (text, "")
    if len(parts) != 2 or not all(isinstance(part, str) for part in parts):
        raise UserError(f"Text {number} must be a string, or a pair of strings.")
    first, second = parts
    if not clean_text(first):
        raise UserError(f"Text {number} is empty.")
    return Row(clean_text(first), pair=clean_text(second))
