"""Finds the checkpoints that the user means, and their tokenizers and base models. No weights are read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import safe_open

from clbench.config.errors import UserError
from clbench.models.files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    WEIGHT_FILES,
    Repository,
    find_file,
    loading,
    locate,
)
from clbench.results.stages import Stage
from clbench.results.store import RESULT_FILE

BASE_STAGE = Stage.after([], 0).name
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "tokenizer.model")


@dataclass(frozen=True)
class Saved:
    """A model on disk or on the hub."""

    stage: str
    source: str
    tokenizer: str
    """The model or folder whose tokenizer it uses."""
    whole: Repository
    adapter: Repository | None
    is_final: bool = False
    """Whether it lies at the top of a Trainer's folder, where it often repeats the last checkpoint."""

    @property
    def step(self) -> int | None:
        return _step(Path(self.source))


def find_models(base: str, checkpoints: Sequence[str], notes: list[str]) -> list[Saved]:
    """The model `base`, then the models that `checkpoints` names. Remarks on them are added to `notes`."""
    if not checkpoints:
        raise UserError("Give at least one checkpoint to compare with the base model.")
    first = replace(_find(_expanded(base), None), stage=BASE_STAGE)
    found = [saved for name in checkpoints for saved in _checkpoints_in(_expanded(name), first)]
    sources = [saved.source for saved in found]
    if twice := [source for source in sources if sources.count(source) > 1]:
        raise UserError(f"The checkpoint {twice[0]} is given twice.")
    if len({BASE_STAGE, *(saved.stage for saved in found)}) <= len(found):
        found = [replace(saved, stage=saved.source) for saved in found]
    for saved in found:
        if saved.adapter and saved.whole.folder.resolve() != first.whole.folder.resolve():
            notes.append(f"An adapter is applied to {saved.whole.name}, which it names, and not to {base}.")
        elif saved.adapter and saved.whole is first.whole:
            notes.append(f"An adapter names a base model that cannot be used, so it is applied to {base}.")
    borrowing = [saved for saved in found if saved.tokenizer != saved.source and not saved.adapter]
    notes += [f"Checkpoints without a tokenizer use that of {saved.tokenizer}." for saved in borrowing]
    return [first, *found]


def _expanded(name: str) -> str:
    if not name.strip():  # As a path, it would be the current folder.
        raise UserError("A model's name is empty.")
    path = Path(name).expanduser()
    if path.is_file():
        raise UserError(f"{name} is a file. Give the model's folder.")
    if (path / RESULT_FILE).is_file() and not _holds_model(path):
        raise UserError(f"{name} holds a result, not a model. `clbench export` makes a model of a run.")
    return str(path) if path.is_dir() else name


def _step(folder: Path) -> int | None:
    found = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    return int(found[1]) if found else None


def _holds_model(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file() or any(folder.glob("*.safetensors"))


def _checkpoints_in(name: str, base: Saved) -> list[Saved]:
    """A Trainer's folder gives its `checkpoint-N` in numeric order, then the model at its top, if any."""
    folder = Path(name)
    steps = [path for path in folder.glob("checkpoint-*") if path.is_dir() and _step(path) is not None]
    found = [_find(str(path), base) for path in sorted(steps, key=lambda path: _step(path) or 0)]
    if not found or _holds_model(folder):
        found.append(replace(_find(name, base), is_final=bool(found)))
    return found


def _find(name: str, base: Saved | None) -> Saved:
    whole, adapter = locate(name, base.whole if base else None)
    for part in filter(None, (whole, adapter)):
        _check_weights(part, part is whole)
    trainer_folder = [] if _step(Path(name)) is None else [str(Path(name).parent)]
    places = [name, *trainer_folder, whole.name]
    with loading(name):
        own = next((of for of in places if any(find_file(of, file) for file in _TOKENIZER_FILES)), None)
    tokenizer = own or (base.tokenizer if base else name)
    stage = Path(name).resolve().name if Path(name).is_dir() else name
    return Saved(stage, name, tokenizer, whole, adapter)


def _check_weights(model: Repository, is_whole: bool) -> None:
    """Refuses missing or damaged weights now, before time is spent on scoring the other checkpoints."""
    with loading(model.name):
        wanted = WEIGHT_FILES if is_whole else (ADAPTER_WEIGHTS,)
        if not any(find_file(model.name, file) for file in wanted):
            raise UserError(f"{model.name} has no {wanted[0]}; clbench unpickles nothing.")
        for file in model.folder.glob("*model*.safetensors"):
            with safe_open(file, "pt"):  # It refuses a file that was cut short.
                pass
