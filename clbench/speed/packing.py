"""Runs a batch on CPU as one row without padding.

Every layer but attention treats tokens one by one, so the model's own forward pass serves as it is. Attention
is the part that transformers lets a caller supply; the one here keeps each text to itself.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .dropout import dropout as drop

FAMILIES = ("bert", "gpt2", "gpt_neox", "llama", "roberta")
"""Those whose attention is plain: no sliding window, cap or bias."""
QUERY_BLOCK = 128
RUN_TOKENS = 72

_NAME = "clbench_packed"


def allow_packing(backbone: Any) -> None:
    if backbone.config.model_type in FAMILIES and backbone.device.type == "cpu":
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        backbone.set_attn_implementation(_NAME)


def can_pack(backbone: Any) -> bool:
    return backbone.config._attn_implementation == _NAME


def packed(padded: dict[str, Tensor], first_position: int) -> dict[str, Any]:
    """The arguments for a model, given those of a batch that is padded on the right."""
    real = padded["attention_mask"].bool()
    return {
        **{name: values[real][None] for name, values in padded.items()},
        "position_ids": real.nonzero()[None, :, 1] + first_position,
        "text_lengths": real.sum(1).tolist(),
    }


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    text_lengths: list[int] | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [rows, heads, tokens, width], and gives [rows, tokens, heads, width]."""
    if text_lengths is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    probability, scale = options.get("dropout", 0.0), options.get("scaling") or query.shape[-1] ** -0.5
    mixed, runs = [], _runs(text_lengths) if probability else [[length] for length in text_lengths]
    parts = (part.split([sum(run) for run in runs], 2) for part in (query, key, value))
    for run, q, k, v in zip(runs, *parts, strict=True):
        if probability:
            mixed.append(_with_dropout(q * scale, k, v, tuple(run), module.is_causal, probability))
        else:
            mixed.append(
                scaled_dot_product_attention(
                    q, k, v, is_causal=module.is_causal, scale=scale, enable_gqa=True
                )
            )
    return torch.cat([text.transpose(1, 2) for text in mixed], 1), None


def _runs(text_lengths: list[int]) -> list[list[int]]:
    """Neighbours that are too short to be worth a call each."""
    runs: list[list[int]] = []
    for length in text_lengths:
        if runs and sum(runs[-1]) + length <= RUN_TOKENS:
            runs[-1].append(length)
        else:
            runs.append([length])
    return runs


def _with_dropout(
    query: Tensor, key: Tensor, value: Tensor, run: tuple[int, ...], causal: bool, probability: float
) -> Tensor:
    """torch has no fused kernel for this on CPU. Blocks of causal queries skip the later keys."""
    if (groups := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    mixed, seen = [], 0
    for block in query.split(QUERY_BLOCK, 2) if causal else [query]:
        before, seen = seen, seen + block.shape[2]
        scores = block @ _first(key, seen).mT
        if causal:
            scores += scores.new_full(scores.shape[2:], -torch.inf).triu(before + 1)
        if len(run) > 1:
            scores += _apart(run)[before:seen, : scores.shape[3]]
        mixed.append(drop(scores.softmax(-1), probability) @ _first(value, seen))
    return torch.cat(mixed, 2) if len(mixed) > 1 else mixed[0]


def _first(states: Tensor, tokens: int) -> Tensor:
    return (
        states if tokens == states.shape[2] else states[:, :, :tokens]
    )  # Even a whole slice copies its gradient.


@lru_cache(64)
def _apart(run: tuple[int, ...]) -> Tensor:
    """Added to the scores of a run, it hides each text from the others."""
    return torch.block_diag(*(torch.ones(length, length) for length in run)).log()
