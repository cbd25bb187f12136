"""Runs a batch on CPU as one row without padding.

Every layer but attention treats tokens one by one, so the model's own forward pass serves as it is. Attention
is the part that transformers lets a caller supply; the one here keeps each text to itself.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .dropout import dropout as drop

FAMILIES = ("bert", "gpt2", "gpt_neox", "llama", "roberta")
"""Those whose attention is plain: no sliding window, cap or bias."""
QUERY_BLOCK = 128

_NAME = "clbench_packed"
_TOKENWISE_PACKAGES = ("torch.", "transformers.", "peft.", "clbench.speed.")


def allow_packing(backbone: Any) -> None:
    if backbone.config.model_type in FAMILIES and backbone.device.type == "cpu":
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        backbone.set_attn_implementation(_NAME)


def can_pack(backbone: Any) -> bool:
    """Not if a strategy has put a hook or its own layer inside, which may count on a row for each text."""
    _, *inner = backbone.base_model.modules()
    return backbone.config._attn_implementation == _NAME and not any(
        module._forward_hooks
        or module._forward_pre_hooks
        or not type(module).__module__.startswith(_TOKENWISE_PACKAGES)
        for module in inner
    )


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
    texts = zip(*(part.split(text_lengths, 2) for part in (query, key, value)), strict=True)
    if probability:
        mixed = [_with_dropout(q, k, v, scale, module.is_causal, probability) for q, k, v in texts]
    else:
        fused = torch.nn.functional.scaled_dot_product_attention
        mixed = [
            fused(q, k, v, is_causal=module.is_causal, scale=scale, enable_gqa=True) for q, k, v in texts
        ]
    return torch.cat([text.transpose(1, 2) for text in mixed], 1), None


def _with_dropout(
    query: Tensor, key: Tensor, value: Tensor, scale: float, causal: bool, probability: float
) -> Tensor:
    """torch has no fused kernel for this on CPU. Blocks of causal queries skip the later keys."""
    if (groups := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    if not causal:
        return drop((query * scale @ key.mT).softmax(-1), probability) @ value
    mixed, seen = [], 0
    for block in (query * scale).split(QUERY_BLOCK, 2):
        before, seen = seen, seen + block.shape[2]
        scores = block @ key[:, :, :seen].mT
        scores += scores.new_full(scores.shape[2:], -torch.inf).triu(before + 1)
        mixed.append(drop(scores.softmax(-1), probability) @ value[:, :, :seen])
    return torch.cat(mixed, 2)
