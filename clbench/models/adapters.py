"""Loads a PEFT adapter onto the model that it was trained on. PEFT itself applies it."""

import re
import warnings
from typing import Any

import torch
from safetensors import safe_open

from clbench.config.errors import UserError
from clbench.models.files import ADAPTER_WEIGHTS, Repository, find_file

_PEFT_PREFIX = "base_model.model."
_LANGUAGE_TASKS = ("CAUSAL_LM", "SEQ_2_SEQ_LM")
# Depending on its kind, an adapter saves a whole embedding matrix under one of these names.
_WHOLE_MATRIX = r"(\.(base_layer|original_module|modules_to_save|token_adapter))*\.weight"
_REPEAT = re.compile(r"\.(original_module|modules_to_save|token_adapter)\.")


def read_config(adapter: Repository) -> Any:
    import peft  # Slow to import, and most models do without it.

    with warnings.catch_warnings(action="ignore"):
        config = peft.PeftConfig.from_pretrained(str(adapter.folder))
    if config.peft_type == "XLORA" or getattr(config, "shadow_model", "mirror") != "mirror":
        raise UserError(
            f"The adapter {adapter.name} makes PEFT load further models from other places. clbench refuses "
            "that, because it could not keep them from being unpickled."
        )
    if getattr(config, "megatron_config", None):
        config.megatron_config = None  # PEFT would import whichever module the file names.
    config.inference_mode = True
    return config


def virtual_tokens(adapter: Repository | None) -> int:
    """The number of positions that a learned prompt takes up before every text."""
    return getattr(read_config(adapter), "num_virtual_tokens", 0) if adapter else 0


def is_plain_lora(adapter: Repository) -> bool:
    """Whether it is a LoRA that acts on every token alike, and on each layer once."""
    config = read_config(adapter)
    variants = ("alora_invocation_tokens", "arrow_config", "layer_replication")
    return config.peft_type == "LORA" and not any(getattr(config, name, None) for name in variants)


def fit_embeddings(backbone: Any, adapter: Repository, needed_rows: int) -> None:
    """Resizes the embeddings for tokens that were added when the adapter was trained.

    The size is that of the matrix that the adapter holds. If it holds none, the size is at least
    `needed_rows`, and covers the tokens that the adapter trains.
    """
    old_rows = len(backbone.get_input_embeddings().weight)
    rows = _saved_rows(backbone, adapter) or max(old_rows, needed_rows, _last_trained_token(adapter) + 1)
    if rows == old_rows:
        return
    backbone.resize_token_embeddings(rows, mean_resizing=False)
    # transformers starts a new row at the mean of the others plus noise. Without it, each load is the same.
    for layer in filter(None, (backbone.get_input_embeddings(), backbone.get_output_embeddings())):
        for weight in layer.parameters():
            weight.detach()[old_rows:] = weight.detach()[:old_rows].mean(0)


def adapted_weights(backbone: Any, adapter: Repository) -> set[Any]:
    """Those of the layers for which the adapter holds a tensor."""
    prefix = f"{backbone.base_model_prefix}."
    paths = [name.removeprefix(prefix).split(".") for name in _saved_shapes(adapter)]
    places = {".".join(path[:end]) for path in paths for end in range(1, len(path))}
    layers = (layer for name, layer in backbone.named_modules() if name.removeprefix(prefix) in places)
    return {weight for layer in layers for weight in layer.parameters(recurse=False)}


def _saved_rows(backbone: Any, adapter: Repository) -> int | None:
    layers = (backbone.get_input_embeddings(), backbone.get_output_embeddings())
    prefix = f"{backbone.base_model_prefix}."
    places = [name.removeprefix(prefix) for name, module in backbone.named_modules() if module in layers]
    pattern = re.compile(f"({re.escape(prefix)})?({'|'.join(map(re.escape, places))}){_WHOLE_MATRIX}")
    return next((shape[0] for name, shape in _saved_shapes(adapter).items() if pattern.fullmatch(name)), None)


def _last_trained_token(adapter: Repository) -> int:
    config = read_config(adapter)
    tokens = getattr(config, "trainable_token_indices", None) or getattr(config, "token_indices", None) or []
    by_layer = tokens.values() if isinstance(tokens, dict) else [tokens]
    return max((token for layer in by_layer for token in layer), default=-1)


def _saved_shapes(adapter: Repository) -> dict[str, list[int]]:
    if (file := find_file(adapter.name, ADAPTER_WEIGHTS)) is None:
        raise UserError(f"The adapter {adapter.name} has no {ADAPTER_WEIGHTS}; clbench unpickles nothing.")
    with safe_open(file, "pt") as tensors:
        names = tensors.keys()
        return {name.removeprefix(_PEFT_PREFIX): tensors.get_slice(name).get_shape() for name in names}


def apply_adapter(backbone: Any, adapter: Repository) -> Any:
    """Puts the adapter's layers into `backbone`, and returns the PeftModel around it or around its body.

    Every tensor of the adapter must find its layer, except those of a head that `backbone` does not have.
    """
    import peft

    config = read_config(adapter)
    saved_parts = {name.partition(".")[0] for name in _saved_shapes(adapter)}
    # The adapter may have been trained with or without a head, and a head adds a prefix to all names.
    target, renaming = backbone, None
    if backbone.base_model is backbone and backbone.base_model_prefix in saved_parts:
        renaming = {rf"^{re.escape(backbone.base_model_prefix)}\.": ""}
    elif config.task_type not in _LANGUAGE_TASKS and not saved_parts & _parts(backbone):
        target = backbone.base_model
    if not (config.task_type in _LANGUAGE_TASKS and target.can_generate()):
        if config.is_prompt_learning:
            raise UserError(
                f"The adapter {adapter.name} is a learned prompt, which cannot be merged into a model. "
                "Only `clbench measure` takes one, and only if it was learned for a language model."
            )
        config.task_type = None
    # PEFT warns of choices that were made in training, and draws random weights before it loads.
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        wrapped = peft.get_peft_model(target, config)
        report = wrapped.load_adapter(
            str(adapter.folder),
            "default",
            torch_device="cpu",
            key_mapping=renaming or _legacy_names(target, config),
            strict_adapter_check="ignore",
        )
    # With resized embeddings, PEFT saves a trained layer a second time under names that it never reads.
    unused = [name.removeprefix(_PEFT_PREFIX) for name in report.unexpected_keys if not _REPEAT.search(name)]
    if not target.can_generate():
        unused = [name for name in unused if name.partition(".")[0] in _parts(target)]
    if misfits := [*unused, *report.missing_keys]:
        raise UserError(f"The adapter {adapter.name} does not fit its base model at {misfits[0]}.")
    return wrapped


def _legacy_names(model: Any, config: Any) -> dict[str, str] | None:
    """As in `PeftModel.from_pretrained`: how transformers has renamed this family's layers."""
    return None if config.is_prompt_learning else getattr(model, "_checkpoint_conversion_mapping", None)


def _parts(model: Any) -> set[str]:
    return {name for name, _ in model.named_children()}
