"""Merges a PEFT adapter into the model that it was trained on."""

from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file

from clbench.models.files import ADAPTER_WEIGHTS, Repository, find_file
from clbench.protocol.errors import UserError

_PEFT_PREFIX = "base_model.model."


def fit_embeddings(backbone: Any, adapter: Repository) -> None:
    """An adapter that was trained with added tokens holds its own, resized embeddings."""
    table = backbone.get_input_embeddings()
    place = next(name for name, module in backbone.named_modules() if module is table)
    if (file := find_file(adapter.name, ADAPTER_WEIGHTS)) is None:
        return
    with safe_open(file, "pt") as tensors:
        names = {f"{_PEFT_PREFIX}{place}.{part}" for part in ("weight", "base_layer.weight")}
        for name in names.intersection(tensors.keys()):
            if (rows := tensors.get_slice(name).get_shape()[0]) != table.num_embeddings:
                backbone.resize_token_embeddings(rows, mean_resizing=False)


def merge_adapter(backbone: Any, adapter: Repository) -> Any:
    """Every tensor of the adapter must find its layer, but those of a head that `backbone` does not have."""
    import peft  # Slow to import, and most models do without it.

    config = peft.PeftConfig.from_pretrained(str(adapter.folder))
    if config.is_prompt_learning:
        raise UserError(
            f"The adapter {adapter.name} is a learned prompt, which cannot be merged into a model."
        )
    if (file := find_file(adapter.name, ADAPTER_WEIGHTS)) is None:
        raise UserError(f"The adapter {adapter.name} has no {ADAPTER_WEIGHTS}; clbench unpickles nothing.")
    fit_embeddings(backbone, adapter)
    saved = {name.removeprefix(_PEFT_PREFIX): tensor for name, tensor in load_file(file).items()}
    # It may have been trained on the bare model or on one with a head, whose layers' names have a prefix.
    prefix = f"{backbone.base_model_prefix}."
    had_head = any(name.startswith(prefix) for name in saved)
    target = backbone if had_head else backbone.base_model
    if had_head and backbone.base_model is backbone:
        saved = {
            name.removeprefix(prefix): tensor for name, tensor in saved.items() if name.startswith(prefix)
        }
    parts = dict(target.named_children())
    tensors = {_PEFT_PREFIX + name: tensor for name, tensor in saved.items() if not _of_pooler(name, parts)}
    config.task_type = None
    wrapped = peft.get_peft_model(target, config)
    expected = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False).keys()
    unused = peft.set_peft_model_state_dict(wrapped, dict(tensors)).unexpected_keys
    for name in [*unused, *sorted(expected - tensors.keys())]:
        raise UserError(f"The adapter {adapter.name} does not fit its base model at {name}.")
    wrapped.merge_and_unload(safe_merge=True)
    return backbone.requires_grad_(True).eval()


def _of_pooler(name: str, parts: dict[str, Any]) -> bool:
    return name.startswith("pooler.") and "pooler" not in parts
