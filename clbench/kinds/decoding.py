"""Greedy answers of a model under its strategy."""

from collections.abc import Sequence

import torch

from clbench.data.examples import GENERAL, Example
from clbench.kinds.base import Predictor
from clbench.models.chat import Answered, ChatModel, Tokens
from clbench.models.model import Batch, Inputs


def greedy_answers(
    predictor: Predictor, model: ChatModel, batch: Batch, most_tokens: int, shortcuts: bool
) -> Answered:
    """The output along the right answers, and the model's own. A row that follows the first needs no more."""
    inputs, prompts = batch.inputs, [example.context for example in batch.examples]

    def fast() -> Answered | None:
        return model.fast_answers(model, inputs, most_tokens) if model.fast_answers else None

    if not predictor.defines_prediction and (found := fast()):
        return found
    output = predictor.predict(
        inputs, None
    )  # It also leaves the model as the strategy sets it for these rows.
    if predictor.defines_prediction:
        drafts = found[1] if (found := fast()) else model.answers(prompts, most_tokens)
        return output, _corrected(predictor, model, prompts, drafts, most_tokens)
    begun = model.beginnings(inputs, output.logits, most_tokens) if shortcuts else []
    answers = {row: answer for row, answer in enumerate(begun) if model.has_ended(answer, most_tokens)}
    if left := [row for row in range(len(prompts)) if row not in answers]:
        answers |= zip(left, model.answers([prompts[row] for row in left], most_tokens), strict=True)
    return output, [answers[row] for row in range(len(prompts))]


def continuations(
    predictor: Predictor, model: ChatModel, prompts: list[tuple[int, ...]], most_tokens: int
) -> list[list[int]]:
    """The model's own answers, where there are no right ones to follow."""
    if not (model.fast_answers or predictor.defines_prediction):
        return model.answers(prompts, most_tokens)
    tokens, real = model.padded(prompts, "right")
    lengths = real.sum(1)
    last = torch.arange(real.shape[1], device=real.device) == lengths[:, None] - 1
    examples = [Example((), GENERAL, context=prompt) for prompt in prompts]
    batch = Batch(examples, Inputs(tokens, real, None, last, lengths), torch.empty(0), torch.empty(0))
    return greedy_answers(predictor, model, batch, most_tokens, shortcuts=False)[1]


def _corrected(
    predictor: Predictor,
    model: ChatModel,
    prompts: Sequence[Tokens],
    drafts: list[list[int]],
    most_tokens: int,
) -> list[list[int]]:
    """A strategy's `forward` keeps no cache, so the bare model drafts, and `forward` corrects the drafts.

    Each round makes at least one more token final. One round is enough if `forward` only picks adapters.
    """
    for _ in range(most_tokens):
        rows = [[*prompt, *draft[: most_tokens - 1]] for prompt, draft in zip(prompts, drafts, strict=True)]
        tokens, real = model.padded(rows, "right")
        lengths = tokens.new_tensor(list(map(len, prompts)))
        wanted = real.bool() & (torch.arange(real.shape[1], device=real.device) >= lengths[:, None] - 1)
        chosen = predictor.predict(Inputs(tokens, real, None, wanted, lengths), None).logits.argmax(1)
        better = [model.until_stop(row.tolist()) for row in chosen.split(wanted.sum(1).tolist())]
        if better == drafts:
            break
        drafts = better
    return drafts
