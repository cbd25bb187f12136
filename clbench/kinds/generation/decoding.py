"""Greedy answers of a model under its strategy."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clbench.kinds.base import Predictor
from clbench.models.chat import ChatModel, Tokens
from clbench.models.model import Batch, Inputs


def greedy_answers(
    predictor: Predictor, model: ChatModel, batch: Batch, logits: Tensor | None, most_tokens: int
) -> list[list[int]]:
    """`logits` are those along the right answers. A row that follows its own needs no decoding."""
    prompts = [example.context for example in batch.examples]
    if predictor.defines_prediction:
        return _through_the_strategy(predictor, model, prompts, most_tokens)
    answers: dict[int, list[int]] = {}
    if logits is not None:
        chosen = logits.argmax(1).split([len(example.tokens) for example in batch.examples])
        for row, (example, tokens) in enumerate(zip(batch.examples, chosen, strict=True)):
            answer = model.until_stop(tokens.tolist()[:most_tokens])
            ended = answer[-1] in model.stop_tokens or len(answer) == most_tokens
            if ended and tuple(answer[:-1]) == example.tokens[: len(answer) - 1]:
                answers[row] = answer
    if left := [row for row in range(len(prompts)) if row not in answers]:
        answers |= zip(left, model.answers([prompts[row] for row in left], most_tokens), strict=True)
    return [answers[row] for row in range(len(prompts))]


def _through_the_strategy(
    predictor: Predictor, model: ChatModel, prompts: Sequence[Tokens], most_tokens: int
) -> list[list[int]]:
    """A strategy's `forward` keeps no cache, so the bare model drafts, and `forward` corrects the drafts.

    Each round makes at least one more token final. One round is enough if `forward` only picks adapters.
    """

    def corrected(drafts: list[list[int]]) -> list[list[int]]:
        rows = [[*prompt, *draft[: most_tokens - 1]] for prompt, draft in zip(prompts, drafts, strict=True)]
        tokens, real = model.padded(rows, "right")
        lengths = tokens.new_tensor(list(map(len, prompts)))
        wanted = real.bool() & (torch.arange(real.shape[1], device=real.device) >= lengths[:, None] - 1)
        chosen = predictor.predict(Inputs(tokens, real, None, wanted, lengths), None).logits.argmax(1)
        return [model.until_stop(row.tolist()) for row in chosen.split(wanted.sum(1).tolist())]

    corrected([[] for _ in prompts])  # Leaves the model as the strategy sets it for these rows.
    drafts = model.answers(prompts, most_tokens)
    for _ in range(most_tokens):
        if (better := corrected(drafts)) == drafts:
            break
        drafts = better
    return drafts
