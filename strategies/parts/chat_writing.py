"""Has a chat model write short questions and answer them, with a record of what it expected in the answer."""

from typing import Any

import torch
from torch import Tensor

from clbench import Model

from .sampling import evenly_drawn

LENGTH = 32
"""The tokens of a question and its answer together."""
UNUSED = -1

_SHORTEST_QUESTION, _LONGEST_QUESTION = 3, 18
_URGES_TO_END = (2.0, 4.0)
"""Each token of a question multiplies the odds that it ends by a factor from this range."""
_LIKELIEST_OPENINGS = 200
_OPENING_WORDS = (
    *("What", "What", "What", "What", "Who", "Which", "Where", "When", "Why", "How", "How", "Is"),
    *("Write", "Write", "List", "Name", "Give", "Tell", "Explain", "Rewrite", "Calculate", "Answer"),
)
"""Left to itself, a model mostly writes personal requests, and few plain questions or instructions."""
_SHARE_WITH_OPENING_WORDS = 0.6


def chat_frame(model: Any) -> Any:
    """What the template puts around a question. None if the model has no template, or no room for a chat."""
    frame = model.chat_frame()
    return frame if frame and len(frame.before) + len(frame.after) + LENGTH <= model.max_positions else None


@torch.no_grad()
def write_chats(model: Model, rows: int, draws: int) -> tuple[Tensor, Tensor, Tensor]:
    """The chats' tokens, their prompts' lengths, and `draws` for each token of their greedy answers.

    All rows advance by one token at a time, whether they are in the question, the template or the answer.
    So none needs padding, and a short question leaves more room for its answer.
    """
    device = model.backbone.device
    before, after, ends = (torch.tensor(part, device=device) for part in chat_frame(model))
    probabilities, cache = _read(model, before[None], len(before), None)
    probabilities = probabilities.expand(rows, -1)
    cache.reorder_cache(before.new_zeros(rows))  # Every row gets a copy of the opening.

    questions = _Questions(model, rows, int(after[0]))
    tokens = before.new_full((rows, LENGTH + len(after)), UNUSED)
    expected = torch.zeros(rows, LENGTH, draws, dtype=torch.int32, device=device)
    asked = before.new_full((rows,), _LONGEST_QUESTION)  # The length of each question, once it has ended.
    has_ended = torch.zeros(rows, dtype=torch.bool, device=device)
    for step in range(tokens.shape[1]):
        chosen, is_asking = probabilities.argmax(1), step < asked
        if is_asking.any():
            chosen[is_asking] = questions.next_tokens(probabilities, is_asking, step)
            asked[is_asking & (chosen == after[0])] = step
        is_answering = step >= asked + len(after)
        in_template = (step >= asked) & ~is_answering
        chosen[in_template] = after[step - asked[in_template]]
        places = step - asked[is_answering] - len(after)
        expected[is_answering, places] = evenly_drawn(probabilities[is_answering], draws).int()
        tokens[:, step] = chosen.masked_fill(has_ended, UNUSED)
        has_ended |= is_answering & torch.isin(chosen, ends)
        if step + 1 < tokens.shape[1]:
            probabilities, cache = _read(model, chosen[:, None], len(before) + step + 1, cache)
    whole = torch.cat([before.expand(rows, -1), tokens], 1)
    return whole.int(), (len(before) + asked + len(after)).int(), expected


def _read(model: Model, tokens: Tensor, length: int, cache: Any) -> tuple[Tensor, Any]:
    """The probabilities of each row's next token, and the cache. `length` counts the cached tokens too."""
    mask = tokens.new_ones(len(tokens), length)
    output = model.backbone(input_ids=tokens, attention_mask=mask, cache=cache, use_cache=True)
    return output.logits[:, -1].float().softmax(1), output.cache


class _Questions:
    """Samples the user's turns, so that they are shorter and more varied than the model would make them."""

    def __init__(self, model: Model, rows: int, end_of_turn: int) -> None:
        def encoded(text: str) -> list[int]:
            return model.tokenizer.encode(text, add_special_tokens=False)

        device = model.backbone.device
        self._special = model.tokenizer.all_special_ids
        self._ends = torch.tensor([end_of_turn, encoded("a?")[-1], encoded("a.")[-1]], device=device)
        self._after_mark = torch.zeros(rows, dtype=torch.bool, device=device)
        self._words = torch.tensor([encoded(word)[0] for word in _OPENING_WORDS], device=device)
        self._urges = torch.empty(rows, 1, device=device).uniform_(*_URGES_TO_END)

    def next_tokens(self, probabilities: Tensor, is_asking: Tensor, step: int) -> Tensor:
        """One for each row that `is_asking`."""
        odds = probabilities[is_asking]
        to_end = odds[:, self._ends] * self._urges[is_asking] ** step
        to_end[self._after_mark[is_asking], 1:] = 0  # The urge would otherwise write a row of question marks.
        odds[:, self._special] = 0
        odds[:, self._ends] = to_end if step >= _SHORTEST_QUESTION else 0
        chosen = evenly_drawn(odds, 1)[:, 0] if step else self._first_tokens(odds[0], len(odds))
        self._after_mark[is_asking] = torch.isin(chosen, self._ends)
        return chosen

    def _first_tokens(self, odds: Tensor, rows: int) -> Tensor:
        likeliest = odds.topk(min(_LIKELIEST_OPENINGS, len(odds)))
        own = likeliest.values.sqrt()  # The square root gives rarer openings their turn.
        given = own.new_full(self._words.shape, _SHARE_WITH_OPENING_WORDS / len(self._words))
        shares = torch.cat([own / own.sum() * (1 - _SHARE_WITH_OPENING_WORDS), given])
        drawn = torch.cat([likeliest.indices, self._words])[evenly_drawn(shares[None], rows)[0]]
        return drawn[torch.randperm(rows, device=drawn.device)]
