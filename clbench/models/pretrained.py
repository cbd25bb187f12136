"""A pretrained model: first its configuration and tokenizer, and its weights only when they are needed."""

import copy
import gc
import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from torch import Tensor

from clbench.config.allocator import return_freed_memory
from clbench.config.errors import UserError
from clbench.data import cache
from clbench.models import freezing
from clbench.models.adapted import Adapted
from clbench.models.adapters import adapted_weights, apply_adapter, fit_embeddings, is_plain_lora
from clbench.models.files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    Repository,
    find_file,
    hub_address,
    loading,
    locate,
    quietly,
)
from clbench.models.frozen import plain
from clbench.models.merging import CannotMerge, merge_adapter, record_tying
from clbench.models.quantization import bitsandbytes, saved_bits, take_quantization
from clbench.results.schema import ModelRecord

GENERATION_FILE = "generation_config.json"
_NO_CODE = {"trust_remote_code": False}
# These say how the author ran the model, not what it is. An implementation may name code on the hub.
_HOW_TO_RUN = {
    "return_dict": True,
    "output_attentions": False,
    "output_hidden_states": False,
    "_attn_implementation": None,
    "_experts_implementation": None,
}
# Older checkpoints hold masks and tables that a model now works out for itself.
_CONSTANTS = re.compile(r"(masked_bias|causal_mask|inv_freq|position_ids|att(n|ention)\.bias)$")
_HASHED_AT_ONCE = 2**20
_DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_FINGERPRINTS: dict[str, str] = {}  # So that a sweep reads a model once even with the cache off.


class Pretrained:
    def __init__(
        self,
        name: str,
        auto_class: Any,
        tokenizer: str = "",
        default_base: Repository | None = None,
        merge: bool = True,
    ) -> None:
        """`tokenizer` names another model whose tokenizer to use. For `default_base`, see `locate`.

        Without `merge`, an adapter stays as PEFT applies it, and the model serves only for scoring.
        """
        self.name = name = os.path.expanduser(name)  # noqa: PTH111  A Path would drop the `./` of a folder.
        self.auto_class, self._merge = auto_class, merge
        self._base, self._adapter = locate(name, default_base)
        with loading(name):
            self.config = transformers.AutoConfig.from_pretrained(self._base.folder, **_NO_CODE)
            self.config.update(_HOW_TO_RUN)
            self._quantization = take_quantization(self.config, name)
            has_own_tokenizer = self._adapter and find_file(name, "tokenizer_config.json")
            owner = self._adapter if self._adapter and has_own_tokenizer else self._base
            source, revision = hub_address(tokenizer) if tokenizer else owner.address
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, revision=revision, config=self.config, **_NO_CODE
            )
        # Without tokenizer files, transformers builds an empty tokenizer and says nothing.
        if not self.tokenizer.is_fast or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise UserError(f"The model {name} has no usable tokenizer: it needs a tokenizer.json.")
        # Hashed at once, because using a tokenizer changes its state.
        self._hash = _hash_without_weights(self._base.folder / "config.json", self.tokenizer)
        self.weightless_fingerprint = self._hash.hexdigest()
        self.revision = (self._adapter or self._base).revision
        self._config_as_loaded = self.config
        self.saved_bits = saved_bits(self._quantization)
        """4 or 8 if bitsandbytes has quantised it."""
        if self.saved_bits:
            bitsandbytes(f"The quantised model {name}")

    @property
    def is_adapter(self) -> bool:
        return self._adapter is not None

    @property
    def address(self) -> str:
        """A name that finds this very model from any folder."""
        if self.revision:
            return f"{hub_address(self.name)[0]}@{self.revision}"
        return str(Path(self.name).resolve())

    @cached_property
    def is_large(self) -> bool:
        return sum(weight.numel() for weight in self.empty_backbone().parameters()) >= freezing.LARGE

    def frozen_dtype(self, quantize: bool) -> torch.dtype | None:
        """The type in which its matrices are held until they train. None if it is loaded as plain fp32."""
        is_dequantised = self._quantization and not self.saved_bits
        if not (self.saved_bits or quantize or self.is_large) or is_dequantised:
            return None
        return _DTYPES.get(self._base.saved_dtype(), torch.float32)

    def merged_weights(self, backbone: Any) -> set[Any]:
        """Those of an `empty_backbone` that loading widens to fp32, to merge the adapter into them."""
        with loading(self.name):
            return adapted_weights(backbone, self._adapter) if self._adapter else set()

    def empty_backbone(self, device: str = "meta") -> Any:
        """The architecture alone. On the `meta` device its weights have shapes, and take no memory."""
        with loading(self.name), torch.device(device):
            backbone = self._build()
            if self._adapter:
                self._fit_embeddings(backbone, self._adapter)
            self._check_vocabulary(backbone)
        return _without_pooler(backbone).to(device).eval()  # XLNet makes some weights on the CPU regardless.

    def _build(self) -> Any:
        backbone = self.auto_class.from_config(copy.deepcopy(self.config), dtype=torch.float32, **_NO_CODE)
        if (self._base.folder / GENERATION_FILE).exists():
            backbone.generation_config = transformers.GenerationConfig.from_pretrained(self._base.folder)
        return backbone

    def _fit_embeddings(self, backbone: Any, adapter: Repository) -> None:
        fit_embeddings(backbone, adapter, len(self.tokenizer) if self._lacking_tokens(backbone) else 0)

    def _check_vocabulary(self, backbone: Any) -> None:
        if lacking := self._lacking_tokens(backbone):
            raise UserError(
                f"The tokenizer of {self.name} has more tokens than the model has embeddings: "
                f"there is none for {self.tokenizer.convert_ids_to_tokens(lacking[0])!r}."
            )

    def _lacking_tokens(self, backbone: Any) -> list[int]:
        """No text yields a special token, so only those that frame a text need an embedding."""
        tokenizer = self.tokenizer
        framing = {
            tokenizer.bos_token_id,
            tokenizer.eos_token_id,
            tokenizer.cls_token_id,
            tokenizer.sep_token_id,
        }
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        embeddings = backbone.get_input_embeddings().num_embeddings
        return sorted(set(range(embeddings, len(tokenizer))) - (special - framing))

    def load(self, quantize: bool = False) -> tuple[Any, ModelRecord]:
        """An fp32 model. If it is large or quantised, its matrices are `Frozen`.

        `quantize` holds its linear layers in 4 bits. The record is still that of the files.
        """
        if self._adapter and not self._merge:
            return self._load_unmerged(self._adapter, quantize)
        return self._load_merged(quantize)

    def _load_merged(self, quantize: bool) -> tuple[Any, ModelRecord]:
        backbone = self._load_base(quantize)
        if self._adapter:
            # It is merged in fp32, because most of a small update would be rounded away in 16 bits.
            with loading(self.name):
                merge_adapter(backbone, self._adapter)
        # An adapter can change the size of the vocabulary.
        self._config_as_loaded = copy.deepcopy(backbone.config if self._adapter else self.config)
        for config in (self._config_as_loaded, backbone.config):
            record_tying(backbone, config)
        record = self._record(backbone, quantize)
        cache.store(self._files_key(), [record.fingerprint.encode()])
        return backbone, record

    def _load_unmerged(self, adapter: Repository, quantize: bool) -> tuple[Adapted, ModelRecord]:
        """Where the adapter can be merged into a plain model, the record is the same as in a run."""
        merged, is_frozen = None, self.frozen_dtype(quantize) is not None
        if not is_frozen:  # A trial merge would widen frozen weights.
            with suppress(CannotMerge):
                merged = self._load_merged(quantize=False)[1]
            gc.collect()  # The merged model must be freed before the base model is loaded again.
        backbone = self._load_base(quantize)
        files = [adapter.folder / name for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)]
        record = self._record(backbone, quantize, files) if quantize or not merged else merged
        with loading(self.name):
            adapted = Adapted(apply_adapter(backbone, adapter), backbone)
            adapted.is_mergeable = is_plain_lora(adapter) if is_frozen else merged is not None
        return adapted.eval(), record

    def _load_base(self, quantize: bool) -> Any:
        if self.is_large:
            return_freed_memory()
        dtype = self.frozen_dtype(quantize)
        backbone = self._from_files(dtype or torch.float32)
        with loading(self.name):
            if dtype:
                backbone = self._with_frozen_weights(backbone, dtype)
            else:
                backbone.float()  # Dequantised weights come in 16 bits.
            if self._adapter:
                self._fit_embeddings(backbone, self._adapter)
        return backbone

    def _with_frozen_weights(self, loaded: Any, dtype: torch.dtype) -> Any:
        if (wider := self._wider_tensors(loaded, dtype)) is None:
            loaded, wider = self._from_files(torch.float32), {}
        with init_empty_weights(include_buffers=False):
            backbone = self._build()
        backbone.name_or_path = loaded.name_or_path
        freezing.fill(_without_pooler(backbone), loaded, wider)
        return backbone.eval()

    def _wider_tensors(self, loaded: Any, dtype: torch.dtype) -> dict[str, Tensor] | None:
        """Those that loading in `dtype` has rounded, by their names in `loaded`. None if one is not found."""
        prefix = f"{loaded.base_model_prefix}."
        names = {name.removeprefix(prefix): name for name in loaded.state_dict()}
        wider = {}
        for key, values in self._base.wider_than(dtype).items():
            if name := names.get(key.removeprefix(prefix)):
                wider[name] = values
            elif not _CONSTANTS.search(key):
                return None
        return wider

    def _from_files(self, dtype: torch.dtype) -> Any:
        config = copy.deepcopy(self.config)
        config.update(self._quantization)
        repository, revision = self._base.address
        with loading(self.name):
            backbone, report = self.auto_class.from_pretrained(
                repository,
                revision=revision,
                config=config,
                dtype=dtype,
                device_map="cpu" if self.saved_bits else None,
                use_safetensors=True,
                use_kernels=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **_NO_CODE,
            )
            _check_tensors(self._base.name, _without_pooler(backbone), report)
            unscaled = [] if self.saved_bits else self._base.unscaled(dequantised=bool(self._quantization))
        if unscaled:
            raise UserError(
                f"The model {self._base.name} is quantised: {unscaled[0]} has 8 bits, and no scale that "
                "transformers applies. Give the model that it was made from."
            )
        return backbone

    def _record(self, backbone: Any, quantize: bool, other_files: Sequence[Path] = ()) -> ModelRecord:
        """Hashes the weights. With `quantize`, each is then quantised at once, so it is read only once."""
        content = self._hash.copy()
        for file in other_files:
            content.update(file.read_bytes())
        layers = freezing.quantisable(backbone) if quantize else {}
        for key, weight in list(backbone.named_parameters()):
            saved = plain(weight, getattr(weight, "saved", weight).dtype)
            for part in saved.reshape(-1).split(_HASHED_AT_ONCE):
                values = part.float()
                if values.numel() and values.max().isnan():
                    raise UserError(f"The weights of {self.name} are damaged: {key} holds NaN.")
                content.update(values.numpy().data)
            if weight in layers:
                with loading(self.name):
                    freezing.quantise(layers[weight])
        return ModelRecord(
            name=self.name,
            revision=self.revision,
            fingerprint=content.hexdigest(),
            saved_dtype=f"{self.saved_bits}-bit" if self.saved_bits else self._base.saved_dtype(),
            parameters=sum(weight.numel() for weight in backbone.parameters()),
        )

    def fingerprint(self) -> str:
        """The one that `load` records. The weights are read only if no run has hashed these very files."""
        if (key := repr(self._files_key())) not in _FINGERPRINTS:
            known = cache.recall(self._files_key(), lambda file: file.read().decode())
            _FINGERPRINTS[key] = known or self.load()[1].fingerprint
        return _FINGERPRINTS[key]

    def _files_key(self) -> object:
        stamps = [part.stamp() for part in (self._base, self._adapter) if part]
        # Under "weights", a cache may hold the hash of an adapter that was merged into both tied layers.
        label = "merged weights" if self._adapter else "weights"
        return label, self.weightless_fingerprint, self.auto_class.__name__, stamps

    def save_without_weights(self, folder: Path, backbone: Any) -> None:
        """As it was loaded, whatever has happened to the backbone's own configuration since."""
        with quietly():
            self._config_as_loaded.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        if generation := getattr(backbone, "generation_config", None):
            generation.to_json_file(folder / GENERATION_FILE)  # `save_pretrained` refuses some that load.


def _check_tensors(name: str, backbone: Any, report: dict[str, Any]) -> None:
    """transformers would leave a tensor out, or start one at random, with no more than a warning."""
    if report["mismatched_keys"]:
        key, held, expected = min(report["mismatched_keys"])
        raise UserError(
            f"The config.json of {name} does not fit its weights: {key} has the shape {list(held)}, "
            f"where it expects {list(expected)}."
        )
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise UserError(f"The model {name} is of the wrong kind, or incomplete: it has no {min(missing)}.")
    # A part that is left out whole, such as the head of another task, changes nothing in the rest.
    parts = {part for model in (backbone, backbone.base_model) for part, _ in model.named_children()}
    for key in sorted(report["unexpected_keys"]):
        part = key.removeprefix(f"{backbone.base_model_prefix}.").partition(".")[0]
        if part in parts and not _CONSTANTS.search(key):
            raise UserError(
                f"The model {name} holds {key}, for which its config.json has no place. Without that tensor "
                "it would be another model: it is quantised, or the configuration is not its own."
            )


def _without_pooler(backbone: Any) -> Any:
    if hasattr(backbone, "pooler"):
        backbone.pooler = None  # Features are mean-pooled, and RoBERTa's pooler has no trained weights.
    return backbone


def _hash_without_weights(config_file: Path, tokenizer: Any) -> "hashlib._Hash":
    content = hashlib.sha256(config_file.read_bytes())
    content.update(tokenizer.backend_tokenizer.to_str().encode())
    choices = (tokenizer.special_tokens_map, tokenizer.truncation_side, tokenizer.chat_template)
    content.update(json.dumps(choices, sort_keys=True, default=str).encode())
    return content
