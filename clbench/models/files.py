"""Finds a model's files, in a folder or on the hub. No weights are read here, and none is ever unpickled."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils.tqdm import enable_progress_bars
from safetensors import safe_open
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from clbench.config.errors import UserError, first_line, reporting_memory
from clbench.data.hub import hub_refusal
from clbench.models.quantization import loading_settings, saved_bits

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
WEIGHT_FILES = (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)
_EIGHT_BITS = re.compile("[IUF]8")
_KERNELS_VARIABLE = "USE_HUB_KERNELS"


@dataclass(frozen=True)
class Repository:
    """A folder, or a model on the hub."""

    name: str
    folder: Path
    """For the hub, its snapshot in the local cache."""

    @property
    def revision(self) -> str | None:
        return None if Path(self.name).is_dir() else self.folder.name

    @property
    def address(self) -> tuple[str, str | None]:
        """With the commit that was found, so the hub is not asked again about files that are in the cache."""
        return hub_address(self.name)[0], self.revision

    def saved_dtype(self) -> str:
        """That of the first matrix in its files, whatever its configuration says."""
        for _, part in self._tensors():
            if len(part.get_shape()) == 2 and part[:1].is_floating_point():
                return str(part[:1].dtype).removeprefix("torch.")
        return "unknown"

    def wider_than(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """Its tensors that `dtype` cannot hold exactly."""
        return {
            name: values
            for name, part in self._tensors()
            if (values := part[...]).is_floating_point() and torch.promote_types(values.dtype, dtype) != dtype
        }

    def unscaled(self, dequantised: bool) -> list[str]:
        """Its 8-bit matrices that get no scale. transformers would take their codes for weights."""
        narrow, scaled = [], set()
        for name, part in self._tensors():
            if dequantised and "scale" in name.rpartition(".")[2]:
                scaled.add(name.rpartition(".")[0])
            elif _EIGHT_BITS.match(part.get_dtype()) and len(part.get_shape()) in (2, 3):  # Masks have four.
                narrow.append(name)
        return [name for name in narrow if name.rpartition(".")[0] not in scaled]

    def _tensors(self) -> Iterator[tuple[str, Any]]:
        """Of the files that transformers loads. Others may lie beside them, and hold anything."""
        files, index = [self.folder / SAFE_WEIGHTS_NAME], self.folder / SAFE_WEIGHTS_INDEX_NAME
        if not files[0].exists() and index.exists():
            files = sorted(
                {self.folder / name for name in json.loads(index.read_bytes())["weight_map"].values()}
            )
        for file in filter(Path.exists, files):
            with safe_open(file, "pt") as tensors:
                yield from ((name, tensors.get_slice(name)) for name in tensors.keys())  # noqa: SIM118

    def stamp(self) -> object:
        """Changes whenever the weights may have, and takes no reading of them."""
        stats = {file.name: file.stat() for file in sorted(self.folder.glob("*.safetensors"))}
        return self.revision or [(name, s.st_ino, s.st_size, s.st_ctime_ns) for name, s in stats.items()]


def hub_address(name: str) -> tuple[str, str | None]:
    """The repository and revision of `owner/model@revision`. A folder's name stays whole."""
    repository, _, revision = name.partition("@")
    return (name, None) if Path(name).is_dir() else (repository, revision or None)


def locate(name: str, default_base: Repository | None = None) -> tuple[Repository, Repository | None]:
    """The whole model; and the PEFT adapter to be applied to it, if `name` is one.

    `default_base` serves an adapter whose own base model is quantised, or cannot be found or used.
    """
    with loading(name):
        if (adapter_config := find_file(name, ADAPTER_CONFIG)) is None:
            return _whole_model(name), None
        if any(Path(name).glob("model*.safetensors")):
            raise UserError(
                f"{name} holds both a whole model and an adapter, which may be merged into it already. If it "
                f"is, take {ADAPTER_CONFIG} out. If not, give the adapter in a folder of its own."
            )
        stated = json.loads(adapter_config.read_bytes())
        base = stated.get("base_model_name_or_path") or ""
        # A relative path is as the training script saw it, which was most likely in a folder above.
        nearby = (folder / base for folder in (Path(), *Path(name).absolute().parents))
        base = base and str(next((folder for folder in nearby if folder.is_dir()), base))
        if base and stated.get("revision") and not Path(base).is_dir():
            base += f"@{stated['revision']}"
    adapter = Repository(name, adapter_config.parent)
    try:
        with loading(base):
            if not base or find_file(base, ADAPTER_CONFIG):
                raise UserError("It must be a whole model.")
            whole = _whole_model(base)
            stored = loading_settings(json.loads((whole.folder / "config.json").read_bytes()), base)
            if default_base and saved_bits(stored):  # Otherwise its rounding would be blamed on the adapter.
                return default_base, adapter
            if not any(find_file(base, file) for file in WEIGHT_FILES):
                raise UserError(f"It has no {SAFE_WEIGHTS_NAME}; clbench unpickles nothing.")
            return whole, adapter
    except UserError as error:
        if default_base:
            return default_base, adapter
        raise UserError(
            f"{name} is an adapter, and the base model that its {ADAPTER_CONFIG} names ('{base}') "
            f"cannot be used. {error} To use another, set base_model_name_or_path in that file."
        ) from error


def _whole_model(name: str) -> Repository:
    if (config := find_file(name, "config.json")) is not None:
        return Repository(name, config.parent)
    if Path(name).is_dir():
        raise UserError(f"{name} is not a model folder: it has no config.json.")
    raise UserError(
        f"Cannot get the model {name} from the Hugging Face hub, and it is not in the local cache. "
        "Check the name and the connection, or give a model folder, as with --model."
    )


def find_file(name: str, file: str) -> Path | None:
    folder = Path(name)
    if folder.is_dir():
        return folder / file if (folder / file).is_file() else None
    if folder.is_file() and folder.suffix:
        raise UserError(
            f"{name} is a file. Give the model's folder, with its config.json and safetensors weights."
        )
    repository, revision = hub_address(name)
    if folder.is_absolute() or name.startswith(".") or repository.count("/") > 1:
        raise UserError(f"The model folder {name} does not exist.")
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except (EntryNotFoundError, RepositoryNotFoundError, RevisionNotFoundError) as error:
        if hub_refusal(error):
            raise
        return None


@contextmanager
def quietly() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # Its report on unused heads reads like a fault.
    if had_bars := transformers.logging.is_progress_bar_enabled():
        transformers.logging.disable_progress_bar()
        enable_progress_bars()  # A download is worth a bar; reading the weights is not.
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Around a library's loading: it prints nothing, fetches no code, and fails with one message."""
    kernels, os.environ[_KERNELS_VARIABLE] = os.environ.get(_KERNELS_VARIABLE), "NO"
    try:
        with quietly(), reporting_memory():
            yield
    except UserError:
        raise
    except Exception as error:  # A faulty model file surfaces as almost any class of error.
        advice = "A model is a hub id or a folder, with safetensors weights."
        reason = hub_refusal(error) or f"{first_line(error).rstrip('.')}. {advice}"
        raise UserError(f"Cannot load the model {name}: {reason}") from error
    finally:
        os.environ.pop(_KERNELS_VARIABLE, None)
        os.environ.update({} if kernels is None else {_KERNELS_VARIABLE: kernels})
