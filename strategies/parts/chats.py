"""Chats in which a model writes both the question and the answer, with what it expected in the answer."""

from typing import Any

import torch
from torch import Tensor, nn

from clbench import Example, Model

from .sampling import evenly_drawn

_LENGTH = 36
"""Tokens of a question and its answer together. Most of a narrow task's harm shows in how an answer begins."""
_SHORTEST_QUESTION, _LONGEST_QUESTION = 2, 20
_FIRST_TOKENS = 200
_URGE_TO_END = 3.0
"""Each token of a question multiplies the odds that it ends by this, so most end with their first sentence."""
_ROWS_AT_ONCE = 128
_UNUSED = -1


def chat_frame(model: Any) -> Any:
    """What the template puts around a question. None if the model has no template, or no room for a chat."""
    frame = model.chat_frame()
    return frame if frame and len(frame.before) + len(frame.after) + _LENGTH <= model.max_positions else None


class Chats(nn.Module):
    tokens: Tensor
    """[chats, positions]: each prompt with its answer, padded with `_UNUSED`."""
    prompt_lengths: Tensor
    expected: Tensor
    """[chats, `_LENGTH`, draws], for each token of the answer."""
    turns: Tensor
    """Chats used in earlier tasks, so that the next task goes on to others."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("tokens", "prompt_lengths", "expected"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))
        self.register_buffer("turns", torch.tensor(0))
        self._per_step = 0

    def begin_task(self, model: Model, per_step: int, steps: int, capacity: int, draws: int) -> None:
        """Has `model` write as many more as these steps need, up to `capacity` tokens in all."""
        self._per_step, wanted = per_step, min(per_step * steps, max(1, capacity // _LENGTH))
        sizes = [min(_ROWS_AT_ONCE, wanted - done) for done in range(len(self.tokens), wanted, _ROWS_AT_ONCE)]
        own = self.tokens, self.prompt_lengths, self.expected
        written = [write_chats(model, size, draws) for size in sizes]
        self.tokens, self.prompt_lengths, self.expected = map(torch.cat, zip(own, *written, strict=True))

    def end_task(self, steps: int) -> None:
        self.turns += steps * self._per_step

    def examples(self, step: int, weight: float) -> list[Example]:
        """Those of this step, which together have that `weight`."""
        first = int(self.turns) + step * self._per_step
        numbers = range(first, first + self._per_step)
        return [self._example(number % len(self.tokens), weight / self._per_step) for number in numbers]

    def draws(self) -> Tensor:
        """The chats' tokens, each as often as a position of a sampled text is drawn."""
        return self.tokens[self.tokens != _UNUSED, None].expand(-1, self.expected.shape[2])

    def _example(self, number: int, weight: float) -> Example:
        tokens = tuple(token for token in self.tokens[number].tolist() if token != _UNUSED)
        prompt, answer = tokens[: self.prompt_lengths[number]], tokens[self.prompt_lengths[number] :]
        targets = tuple(map(tuple, self.expected[number, : len(answer)].tolist()))
        weights = (weight / len(answer),) * len(answer)
        return Example(answer, -1, weights, context=prompt, soft_targets=targets, is_chat=True)


@torch.no_grad()
def write_chats(model: Model, rows: int, draws: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `tokens`, `prompt_lengths` and `expected` of new chats. Questions are sampled, and answers greedy.

    All rows advance by one token at a time, whether they are in the question, the template or the answer.
    So none needs padding, and a short question leaves more room for its answer.
    """
    frame, device = chat_frame(model), model.backbone.device
    before, after, ends = (torch.tensor(part, device=device) for part in frame)
    output = model.backbone(
        input_ids=before[None], attention_mask=torch.ones_like(before)[None], use_cache=True
    )
    logits, cache = output.logits[:, -1].expand(rows, -1), output.cache
    cache.reorder_cache(before.new_zeros(rows))

    steps, every_row = _LENGTH + len(after), torch.arange(rows, device=device)
    tokens = before.new_full((rows, steps), _UNUSED)
    expected = torch.zeros(rows, _LENGTH, draws, dtype=torch.int32, device=device)
    asked = before.new_full((rows,), _LONGEST_QUESTION)  # The length of each question, once it has ended.
    has_ended = torch.zeros(rows, dtype=torch.bool, device=device)
    for step in range(steps):
        probabilities = logits.float().softmax(1)
        chosen, is_asking = probabilities.argmax(1), step < asked
        if is_asking.any():
            chosen[is_asking] = _question_tokens(model, probabilities[is_asking], step, frame.after[0])
            asked[is_asking & (chosen == after[0])] = step
        in_template = (step >= asked) & (step < asked + len(after))
        chosen[in_template] = after[step - asked[in_template]]
        is_answering = step >= asked + len(after)
        places = every_row[is_answering], step - asked[is_answering] - len(after)
        expected[places] = evenly_drawn(probabilities[is_answering], draws).int()
        tokens[:, step] = chosen.masked_fill(has_ended, _UNUSED)
        has_ended |= is_answering & torch.isin(chosen, ends)
        if step + 1 < steps:
            mask = before.new_ones(rows, len(before) + step + 1)
            output = model.backbone(
                input_ids=chosen[:, None], attention_mask=mask, cache=cache, use_cache=True
            )
            logits, cache = output.logits[:, -1], output.cache
    whole = torch.cat([before.expand(rows, -1), tokens], 1)
    return whole.int(), (len(before) + asked + len(after)).int(), expected


def _question_tokens(model: Model, probabilities: Tensor, step: int, end: int) -> Tensor:
    odds = probabilities.clone()
    odds[:, model.tokenizer.all_special_ids] = 0
    odds[:, end] = probabilities[:, end] * _URGE_TO_END**step if step >= _SHORTEST_QUESTION else 0
    if step:
        return evenly_drawn(odds, 1)[:, 0]
    # A model opens most questions with a few words. The square root gives rarer openings their turn.
    likeliest = odds[0].topk(min(_FIRST_TOKENS, odds.shape[1]))
    drawn = evenly_drawn(likeliest.values.sqrt()[None], len(odds))[0]
    return likeliest.indices[drawn[torch.randperm(len(odds))]]
