"""A mixture of language models, each weighted by how likely it found the text so far.

As in DEMix (Gururangan et al. 2022) and Branch-Train-Merge (Li et al. 2022).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from clbench import Inputs, Model

_FIRST_TOKENS = 8
"""Members are dropped after this many tokens, and again whenever the text has grown to twice its length."""


def mixed_logits(
    model: Model, inputs: Inputs, priors: Sequence[float], select: Callable[[int], None], least_weight: float
) -> Tensor:
    """[rows, positions, vocabulary]. `select(n)` makes the model act as member n.

    A member reads no more of a row once its weight there is below `least_weight`.
    """
    tokens, real = inputs.input_ids, inputs.attention_mask
    following = tokens.roll(-1, 1)
    evidence = torch.tensor(priors, device=tokens.device).log()[:, None].repeat(1, len(tokens))
    rows = [torch.arange(len(tokens), device=tokens.device) for _ in priors]
    caches: list[Any] = [None for _ in priors]
    pieces, start = [], 0
    while start < tokens.shape[1]:
        end, mixed = max(2 * start, _FIRST_TOKENS), None
        begun = torch.zeros(len(tokens), dtype=torch.bool, device=tokens.device)
        for member, own in enumerate(rows):
            if not len(own):
                continue
            select(member)
            output = model.backbone(
                input_ids=tokens[own, start:end],
                attention_mask=real[own, :end],
                cache=caches[member],
                use_cache=True,
            )
            log_probs, caches[member] = output.logits.float().log_softmax(2), output.cache
            seen = log_probs.gather(2, following[own, start:end, None])[..., 0]
            # A position's weight comes from the tokens up to it, and never from the one that it predicts.
            log_weights = evidence[member, own, None] + pad(seen[:, :-1], (1, 0)).cumsum(1)
            weighted = log_probs + log_weights[..., None]
            if mixed is None:
                mixed = weighted.new_empty(len(tokens), *weighted.shape[1:])
            # Adding in log space costs more than a small model's pass, and most rows are down to one member.
            shared = begun[own]
            weighted[shared] = torch.logaddexp(mixed[own[shared]], weighted[shared])
            mixed[own], begun[own] = weighted, True
            evidence[member, own] += seen.sum(1)
        assert mixed is not None
        pieces.append(mixed.log_softmax(2))
        evidence = evidence.log_softmax(0)
        dropped = (evidence < math.log(least_weight or 1e-300)) & (evidence < evidence.amax(0))
        evidence[dropped] = -torch.inf
        for member, own in enumerate(rows):
            if dropped[member, own].any():
                kept = (~dropped[member, own]).nonzero()[:, 0]
                caches[member].batch_select_indices(kept)
                rows[member] = own[kept]
        start = end
    return torch.cat(pieces, 1)
