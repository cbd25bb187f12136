"""Adds an adapter into the weights that it wraps, so that an ordinary model remains."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from clbench.config.errors import UserError, first_line, is_out_of_memory
from clbench.models.adapters import apply_adapter
from clbench.models.files import Repository

_TRIAL_TOKENS = 8


class CannotMerge(UserError):
    """No ordinary model gives what the adapter gives."""


@torch.no_grad()
def merge_adapter(backbone: Any, adapter: Repository) -> None:
    """Refuses an adapter if the merged model does not give what PEFT gives with it unmerged."""
    wrapped = apply_adapter(backbone, adapter)
    refusal = f"The adapter {adapter.name} cannot be merged into a model, so only `clbench measure` takes it"
    if wrapped.active_peft_config.is_prompt_learning:
        raise CannotMerge(f"{refusal}: it is a learned prompt.")
    if getattr(wrapped.active_peft_config, "layer_replication", None):
        raise CannotMerge(f"{refusal}: it repeats layers, which then share their weights.")
    expected = _trial(backbone)
    try:
        with untied(backbone), warnings.catch_warnings(action="ignore"):
            wrapped.merge_and_unload(safe_merge=True)
    except (NotImplementedError, AttributeError, ValueError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise CannotMerge(f"{refusal}: {first_line(error).rstrip('.')}.") from error
    if not (_trial(backbone) - expected).abs().max() <= 1e-3 * expected.abs().max():
        raise CannotMerge(f"{refusal}: merging changes what it predicts.")
    backbone.requires_grad_(True)


def _trial(backbone: Any) -> Tensor:
    tokens = torch.arange(_TRIAL_TOKENS)[None]
    given = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    if getattr(backbone.config, "is_encoder_decoder", False):
        given["decoder_input_ids"] = tokens
    return backbone.eval()(**given)[0]


@contextmanager
def untied(backbone: Any) -> Iterator[None]:
    """Gives each layer its own copy of a tied weight, so that a merge into one does not change the others.

    Copies that are still equal afterwards are tied again.
    """
    users: dict[nn.Parameter, list[tuple[nn.Module, str]]] = defaultdict(list)
    for module in backbone.modules():
        for name, weight in module.named_parameters(recurse=False):
            users[weight].append((module, name))
    ties = [(first, other) for first, *others in users.values() for other in others]
    for first, (module, name) in ties:
        setattr(module, name, nn.Parameter(getattr(*first).detach().clone()))
    stated = getattr(backbone.config, "tie_word_embeddings", False)
    yield
    for first, (module, name) in ties:
        if torch.equal(getattr(*first), getattr(module, name)):
            setattr(module, name, getattr(*first))
    if stated:
        backbone.config.tie_word_embeddings = stated  # PEFT clears it when it finds the copies.
    record_tying(backbone, backbone.config)


def record_tying(backbone: Any, config: Any) -> None:
    """A head with weights of its own must stay untied when the model is saved and loaded again."""
    head = backbone.get_output_embeddings()
    if head is not None and head.weight is not backbone.get_input_embeddings().weight:
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
