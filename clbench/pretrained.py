"""Loads a pretrained model from the hub or a folder, without unpickling or running anything in it."""

import copy
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import enable_progress_bars

from .errors import UserError, first_line
from .results.schema import ModelRecord

_NO_CODE = {"trust_remote_code": False}
_GENERATION_FILE = "generation_config.json"


@dataclass(frozen=True)
class Pretrained:
    backbone: Any
    tokenizer: Any
    record: ModelRecord
    config: Any
    """As it was loaded, whatever has happened to the backbone's own since."""

    def save_blueprint(self, folder: Path) -> None:
        """All of the model but its weights."""
        with quietly():
            for part in (self.config, self.tokenizer, getattr(self.backbone, "generation_config", None)):
                if part is not None:
                    _save(part, folder)


def _save(part: Any, folder: Path) -> None:
    if isinstance(part, transformers.GenerationConfig):
        # Its `save_pretrained` refuses settings that `from_pretrained` has accepted.
        part.to_json_file(folder / _GENERATION_FILE)
    else:
        part.save_pretrained(folder)


def from_blueprint(folder: Path, auto_class: Any, record: ModelRecord) -> Pretrained:
    """A model whose weights are yet to be filled in."""
    config = load_config(str(folder))
    with _loading(str(folder)):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_NO_CODE)
        backbone = auto_class.from_config(_with_fused_gelu(config), dtype=torch.float32, **_NO_CODE)
        if (folder / _GENERATION_FILE).exists():
            backbone.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return Pretrained(_without_pooler(backbone), tokenizer, record, config)


def load_config(name: str) -> Any:
    with _loading(name):
        return transformers.AutoConfig.from_pretrained(_config_file(name).parent, **_NO_CODE)


def load_pretrained(name: str, config: Any, auto_class: Any, as_saved: bool = False) -> Pretrained:
    """`as_saved` keeps the files' precision, and so can leave the weights on disk until they are read."""
    saved_dtype = str(config.dtype or torch.float32).removeprefix("torch.")
    with _loading(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **_NO_CODE)
        # Small updates vanish in 16 bits, so the weights are fp32 whatever they were saved as.
        backbone, report = auto_class.from_pretrained(
            name,
            config=_with_fused_gelu(config),
            dtype="auto" if as_saved else torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **_NO_CODE,
        )
        config_file = _config_file(name)
    _without_pooler(backbone)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UserError(f"The model {name} is of the wrong kind, or incomplete: it has no {missing[0]}.")
    _check_tokenizer(name, tokenizer, backbone)
    record = ModelRecord(
        name=name,
        revision=None if Path(name).is_dir() else config_file.parent.name,
        fingerprint=_fingerprint(backbone, tokenizer, config_file),
        saved_dtype=saved_dtype,
        parameters=sum(weight.numel() for weight in backbone.parameters()),
    )
    return Pretrained(backbone, tokenizer, record, config)


def _with_fused_gelu(config: Any) -> Any:
    config = copy.deepcopy(config)
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # The same function in one kernel instead of eight.
    return config


def _without_pooler(backbone: Any) -> Any:
    if hasattr(backbone, "pooler"):
        backbone.pooler = None  # Features are mean-pooled, and RoBERTa's pooler has no trained weights.
    return backbone


def _config_file(name: str) -> Path:
    folder = Path(name)
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"{name} is not a model folder: it has no config.json.")
        return folder / "config.json"
    if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise UserError(f"The model folder {name} does not exist.")
    try:
        return Path(hf_hub_download(name, "config.json"))
    except LocalEntryNotFoundError as error:
        raise UserError(
            f"Cannot get the model {name} from the Hugging Face hub, and it is not in the local cache. "
            "Check the name and the connection, or give a model folder with --model."
        ) from error


def _check_tokenizer(name: str, tokenizer: Any, backbone: Any) -> None:
    # Without tokenizer files, transformers builds an empty tokenizer and says nothing.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"The model {name} has no usable tokenizer: it needs a tokenizer.json.")
    if len(tokenizer) > backbone.get_input_embeddings().num_embeddings:
        raise UserError(f"The tokenizer of {name} has more tokens than the model has embeddings.")


def _fingerprint(backbone: Any, tokenizer: Any, config_file: Path) -> str:
    content = hashlib.sha256(config_file.read_bytes())
    content.update(tokenizer.backend_tokenizer.to_str().encode())
    choices = (tokenizer.special_tokens_map, tokenizer.truncation_side, tokenizer.chat_template)
    content.update(json.dumps(choices, sort_keys=True, default=str).encode())
    for weight in backbone.parameters():
        content.update(weight.detach().float().contiguous().numpy().data)
    return content.hexdigest()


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
def _loading(name: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except UserError:
        raise
    except Exception as error:  # A faulty model file surfaces as almost any class of error.
        raise UserError(
            f"Cannot load the model {name}: {first_line(error).rstrip('.')}. "
            "--model takes a hub id or a folder, with safetensors weights."
        ) from error
