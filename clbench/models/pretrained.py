"""Loads a pretrained model from the hub or a folder, without unpickling or running anything in it."""

import copy
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import enable_progress_bars

from clbench.data import cache
from clbench.protocol.errors import UserError, first_line
from clbench.results.schema import ModelRecord

_NO_CODE = {"trust_remote_code": False}
GENERATION_FILE = "generation_config.json"


class Pretrained:
    """A model's configuration and tokenizer. Only `load` reads its weights."""

    def __init__(self, name: str, config: Any, auto_class: Any) -> None:
        self.name = name
        self.config = config
        self._auto_class = auto_class
        with _loading(name):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **_NO_CODE)
            config_file = _config_file(name)
        # Without tokenizer files, transformers builds an empty tokenizer and says nothing.
        if not self.tokenizer.is_fast or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise UserError(f"The model {name} has no usable tokenizer: it needs a tokenizer.json.")
        self._folder = config_file.parent
        self.revision = None if Path(name).is_dir() else self._folder.name
        self._hash = _hash_without_weights(config_file, self.tokenizer)  # Now: using a tokenizer changes it.
        self.weightless_fingerprint = self._hash.hexdigest()
        self._fingerprint: str | None = None

    def empty_backbone(self, device: str = "meta") -> Any:
        """The architecture alone. On the `meta` device its weights have shapes, and take no memory."""
        with _loading(self.name), torch.device(device):
            backbone = self._auto_class.from_config(
                copy.deepcopy(self.config), dtype=torch.float32, **_NO_CODE
            )
            if (self._folder / GENERATION_FILE).exists():
                backbone.generation_config = transformers.GenerationConfig.from_pretrained(self._folder)
        if len(self.tokenizer) > backbone.get_input_embeddings().num_embeddings:
            raise UserError(f"The tokenizer of {self.name} has more tokens than the model has embeddings.")
        return _without_pooler(backbone)

    def load(self, as_saved: bool = False) -> tuple[Any, ModelRecord]:
        """`as_saved` keeps the files' precision, and so can leave the weights on disk until they are read."""
        with _loading(self.name):
            # Small updates vanish in 16 bits, so the weights are fp32 whatever they were saved as.
            backbone, report = self._auto_class.from_pretrained(
                self.name,
                config=copy.deepcopy(self.config),
                dtype="auto" if as_saved else torch.float32,
                use_safetensors=True,
                output_loading_info=True,
                **_NO_CODE,
            )
        _without_pooler(backbone)
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise UserError(
                f"The model {self.name} is of the wrong kind, or incomplete: it has no {missing[0]}."
            )
        content = self._hash.copy()
        for weight in backbone.parameters():
            content.update(weight.detach().float().contiguous().numpy().data)
        cache.store(self._files_key(), [content.hexdigest().encode()])
        return backbone, ModelRecord(
            name=self.name,
            revision=self.revision,
            fingerprint=content.hexdigest(),
            saved_dtype=str(self.config.dtype or torch.float32).removeprefix("torch."),
            parameters=sum(weight.numel() for weight in backbone.parameters()),
        )

    def fingerprint(self) -> str:
        """The one that `load` records. The weights are read only if no run has hashed these very files."""
        if self._fingerprint is None:
            known = cache.recall(self._files_key(), lambda file: file.read().decode())
            self._fingerprint = known or self.load(as_saved=True)[1].fingerprint
        return self._fingerprint

    def _files_key(self) -> object:
        stats = [(file.name, file.stat()) for file in sorted(self._folder.glob("*.safetensors"))]
        files = self.revision or [
            (name, s.st_ino, s.st_size, s.st_ctime_ns, s.st_mtime_ns) for name, s in stats
        ]
        return "weights", self.weightless_fingerprint, self._auto_class.__name__, files

    def save_without_weights(self, folder: Path, backbone: Any) -> None:
        """As it was loaded, whatever has happened to the backbone's own configuration since."""
        with quietly():
            self.config.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        if generation := getattr(backbone, "generation_config", None):
            generation.to_json_file(folder / GENERATION_FILE)  # `save_pretrained` refuses some that load.


def load_config(name: str) -> Any:
    with _loading(name):
        return transformers.AutoConfig.from_pretrained(_config_file(name).parent, **_NO_CODE)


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


def _hash_without_weights(config_file: Path, tokenizer: Any) -> "hashlib._Hash":
    content = hashlib.sha256(config_file.read_bytes())
    content.update(tokenizer.backend_tokenizer.to_str().encode())
    choices = (tokenizer.special_tokens_map, tokenizer.truncation_side, tokenizer.chat_template)
    content.update(json.dumps(choices, sort_keys=True, default=str).encode())
    return content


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
