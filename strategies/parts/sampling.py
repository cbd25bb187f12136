"""Text that a language model writes by itself, with a record of what it expected at each token."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from clbench import Model

_TOKENS_AT_ONCE = 8192
"""On a CPU. The samples depend on their batches, so there these are the same on every machine."""
_SHARE_OF_GPU = 1 / 8
"""Sampling comes before a task's gradients and optimiser exist, so it can use the memory that they will."""
_COPIES_OF_LOGITS = 5
# Left to itself, a model trained on prose seldom indents, so each opening shows some indentation.
_CODE_OPENINGS = (
    "def area(shape):\n    if not shape:\n        return 0\n    for",
    "for (int i = 0; i < n; i++) {\n    if (a[i] > 0) {\n        total",
    "class Queue:\n    def __init__(self, size=None):\n        self",
    "import os\n\ntry:\n    with open(path) as f:\n        lines =",
    "function send(url, data) {\n  if (!data) {\n    return;\n  }\n  const",
    "while True:\n    item = next(items, None)\n    if item is None:\n        break\n   ",
    '{\n    "name": "report",\n    "options": {\n        "',
)


def evenly_drawn(probabilities: Tensor, count: int) -> Tensor:
    """[rows, count] columns of `probabilities`, by systematic sampling.

    A column of probability p comes count·p times on average, and never a whole draw more or less. So the
    draws stand for the whole distribution, whereas its top k would say nothing about the tail.
    """
    bounds = probabilities.cumsum(1)
    steps = torch.arange(count, device=probabilities.device) + torch.rand_like(bounds[:, :1])
    return torch.searchsorted(bounds, steps / count * bounds[:, -1:], right=True).clamp_max(
        probabilities.shape[1] - 1
    )


def rows_that_fit(model: Model, length: int, gpu_memory: int) -> int:
    """How many texts of `length` tokens to write at once on a GPU with that many bytes.

    It goes by the GPU's size and not by what is free just now, so that a seed always gives the same samples.
    """
    config = model.text_config
    heads = getattr(config, "num_attention_heads", 1)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    key_width = head_width * (getattr(config, "num_key_value_heads", None) or heads)
    cached = 2 * config.num_hidden_layers * key_width * length
    row_bytes = torch.float32.itemsize * (cached + _COPIES_OF_LOGITS * model.embedding_rows)
    return max(1, int(_SHARE_OF_GPU * gpu_memory / row_bytes))


@torch.no_grad()
def write(
    model: Model,
    rows: int,
    length: int,
    draws: int,
    counts: Tensor | None,
    code: float = 0,
    gpu_memory: int | None = None,
    openings: Sequence[Sequence[int]] = (),
) -> tuple[Tensor, Tensor]:
    """Texts ([rows, 1 + length]), and `draws` for each token but the first ([rows, length, draws]).

    `counts` ([vocabulary]) steers the texts to a domain: it gives their first token, and they use no token
    that it lacks. The draws are the model's own, unsteered. A share `code` of the texts open like source
    code, which a model seldom writes unprompted. `openings` gives every text its first tokens instead.
    """
    most = rows_that_fit(model, 1 + length, gpu_memory) if gpu_memory else max(1, _TOKENS_AT_ONCE // length)
    written = []
    for done in range(0, rows, most):
        size = min(most, rows - done)
        given = dict(enumerate(openings[done : done + size])) or _code_openings(model, size, code)
        written.append(_write_batch(model, size, length, draws, counts, given))
    texts, expected = zip(*written, strict=True)
    return torch.cat(texts), torch.cat(expected)


def _write_batch(
    model: Model,
    rows: int,
    length: int,
    draws: int,
    counts: Tensor | None,
    openings: Mapping[int, Sequence[int]],
) -> tuple[Tensor, Tensor]:
    start = torch.full((rows, 1), model.start_token, device=model.backbone.device)
    tokens, expected, cache = [start], [], None
    for position in range(1 + length):
        mask = start.new_ones(rows, 1 + position)
        output = model.backbone(input_ids=tokens[-1], attention_mask=mask, cache=cache, use_cache=True)
        probabilities, cache = output.logits[:, -1].float().softmax(-1), output.cache
        if position:
            expected.append(evenly_drawn(probabilities, draws).int())
        if counts is not None:
            probabilities = probabilities * (counts > 0) if position else counts.expand_as(probabilities)
        tokens.append(evenly_drawn(probabilities, 1))
        for row, opening in openings.items():
            if position < len(opening):
                tokens[-1][row] = opening[position]
    return torch.cat(tokens[1:], 1).int(), torch.stack(expected, 1)


def opens_like_code(row: int, share: float) -> bool:
    """That `share` of the rows do, and they are spread evenly."""
    return math.ceil((row + 1) * share) > math.ceil(row * share)


def _code_openings(model: Model, rows: int, share: float) -> dict[int, list[int]]:
    """The first tokens of each row that opens like code."""
    chosen = [row for row in range(rows) if opens_like_code(row, share)]
    openings = [model.tokenizer.encode(text, add_special_tokens=False) for text in _CODE_OPENINGS]
    return {row: openings[number % len(openings)] for number, row in enumerate(chosen)}
