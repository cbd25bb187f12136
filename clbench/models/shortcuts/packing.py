"""Runs a batch on CPU as one row without padding.

Every layer but attention treats tokens one by one, so the model's own forward pass serves as it is. Attention
is the part that transformers lets a caller supply; the one here keeps each text to itself.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from clbench.models.model import Model
from clbench.models.shortcuts.base import Shortcut
from clbench.models.shortcuts.dropout import dropout as drop
from clbench.models.shortcuts.unmodified import is_unmodified

FAMILIES = ("bert", "gpt2", "gpt_neox", "llama", "roberta")
"""Those whose attention is plain. A trial on short texts could not rule out a sliding window or a cap."""
QUERY_BLOCK = 128
GROUP_TOKENS = 72

_NAME = "clbench_packed"


class Packing(Shortcut):
    name = "packing"

    def applies(self, model: Model) -> bool:
        config = model.backbone.config
        usual = config.model_type in FAMILIES and config._attn_implementation == "sdpa"
        return usual and model.backbone.device.type == "cpu"

    def switch(self, model: Model, on: bool) -> None:
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.backbone.set_attn_implementation(_NAME if on else "sdpa")
        model.pack = _packed if on else None


def _packed(model: Model, padded: dict[str, Tensor]) -> dict[str, Any] | None:
    """The backbone's arguments for one row, given those of a padded batch; None if it must stay padded."""
    real = padded["attention_mask"].bool()
    padded_on_the_right = bool((real[:, 1:] <= real[:, :-1]).all())
    if not (
        padded_on_the_right and model.backbone.config._attn_implementation == _NAME and is_unmodified(model)
    ):
        return None
    return {
        **{name: values[real][None] for name, values in padded.items()},
        "position_ids": real.nonzero()[None, :, 1] + model.first_position,
        "text_lengths": real.sum(1).tolist(),
    }


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    text_lengths: list[int] | None = None,
    opening_length: int = 0,
    sharing: Sequence[int] = (),
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [rows, heads, tokens, width], and gives [rows, tokens, heads, width]."""
    if text_lengths is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    probability, scale = options.get("dropout", 0.0), options.get("scaling") or query.shape[-1] ** -0.5
    if opening_length:
        return _after_opening(
            query, key, value, text_lengths, opening_length, sharing, probability, scale
        ), None
    mixed, groups = [], _groups(text_lengths) if probability else [[length] for length in text_lengths]
    parts = (part.split([sum(group) for group in groups], 2) for part in (query, key, value))
    for group, q, k, v in zip(groups, *parts, strict=True):
        if probability:
            mixed.append(_with_dropout(q * scale, k, v, tuple(group), module.is_causal, probability))
        else:
            mixed.append(
                scaled_dot_product_attention(
                    q, k, v, is_causal=module.is_causal, scale=scale, enable_gqa=True
                )
            )
    return torch.cat([text.transpose(1, 2) for text in mixed], 1), None


def _after_opening(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    lengths: list[int],
    opening: int,
    sharing: Sequence[int],
    dropout: float,
    scale: float,
) -> Tensor:
    """The first of the texts numbered in `sharing` has the opening. The others lack it, and attend to it."""
    mixed: list[Tensor] = []
    start = sum(lengths[: sharing[0]])
    opening_keys, opening_values = (part[:, :, start : start + opening] for part in (key, value))
    for q, k, v in zip(*(part.split(lengths, 2) for part in (query, key, value)), strict=True):
        if len(mixed) in sharing[1:]:
            k, v = torch.cat([opening_keys, k], 2), torch.cat([opening_values, v], 2)
        earlier = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        mixed.append(scaled_dot_product_attention(q, k, v, earlier, dropout, scale=scale, enable_gqa=True))
    return torch.cat([text.transpose(1, 2) for text in mixed], 1)


def _groups(text_lengths: list[int]) -> list[list[int]]:
    """The texts' lengths, with neighbours grouped where they are too short to be worth a call each."""
    groups: list[list[int]] = []
    for length in text_lengths:
        if groups and sum(groups[-1]) + length <= GROUP_TOKENS:
            groups[-1].append(length)
        else:
            groups.append([length])
    return groups


def _with_dropout(
    query: Tensor, key: Tensor, value: Tensor, group: tuple[int, ...], causal: bool, probability: float
) -> Tensor:
    """torch has no fused kernel for this on CPU. Blocks of causal queries skip the later keys."""
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    mixed, seen = [], 0
    for block in query.split(QUERY_BLOCK, 2) if causal else [query]:
        before, seen = seen, seen + block.shape[2]
        scores = block @ _first(key, seen).mT
        if causal:
            scores += scores.new_full(scores.shape[2:], -torch.inf).triu(before + 1)
        if len(group) > 1:
            scores += _separating_mask(group)[before:seen, : scores.shape[3]]
        mixed.append(drop(scores.softmax(-1), probability) @ _first(value, seen))
    return torch.cat(mixed, 2) if len(mixed) > 1 else mixed[0]


def _first(states: Tensor, tokens: int) -> Tensor:
    # The backward pass of a slice copies the gradient, even of a slice that takes everything.
    return states if tokens == states.shape[2] else states[:, :, :tokens]


@lru_cache(64)
def _separating_mask(group: tuple[int, ...]) -> Tensor:
    """Added to the scores of a group, it hides each text from the others."""
    return torch.block_diag(*(torch.ones(length, length) for length in group)).log()
