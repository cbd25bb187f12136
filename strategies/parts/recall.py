"""Has a model write out the documents that it has learned, from the few tokens that each opened with."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from clbench import Example, Model

from .sampling import write

_WRITTEN_PER_OPENING = 2


class Recall(nn.Module):
    """Between tasks it holds only the openings.

    The documents are written anew before each task, so a fact that was corrected comes back corrected.
    """

    openings: Tensor
    """[openings, tokens], each different from the others."""
    length: Tensor
    """The most tokens that a window has had."""
    texts: Tensor
    expected: Tensor

    def __init__(self, opening_tokens: int) -> None:
        super().__init__()
        self.register_buffer("openings", torch.zeros(0, opening_tokens, dtype=torch.int32))
        self.register_buffer("length", torch.tensor(0))
        for name in ("texts", "expected"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))

    def begin_task(
        self, model: Model, needed: int, capacity: int, draws: int, gpu_memory: int | None
    ) -> None:
        """Writes at most the `needed` documents, and at most `capacity` tokens."""
        if not len(self.openings):
            return
        length = int(self.length) - 1
        rows = min(needed, _WRITTEN_PER_OPENING * len(self.openings), max(1, capacity // length))
        turns = math.ceil(rows / len(self.openings))
        order = torch.cat([torch.randperm(len(self.openings)) for _ in range(turns)])[:rows]
        given = self.openings.cpu()[order].tolist()
        self.texts, self.expected = write(model, rows, length, draws, None, 0, gpu_memory, given)

    def examples(self, first: int, count: int, weight: float, end_token: int) -> list[Example]:
        """`count` documents from number `first` on, whose every token has that `weight`."""
        found, given = [], self.openings.shape[1]
        for number in range(first, first + count) if len(self.texts) else ():
            text = self.texts[number % len(self.texts)].tolist()
            end = text.index(end_token, given) + 1 if end_token in text[given:] else len(text)
            targets = tuple(map(tuple, self.expected[number % len(self.texts), given - 1 : end - 1].tolist()))
            opening, tokens = tuple(text[:given]), tuple(text[given:end])
            found.append(Example(tokens, -1, (weight,) * len(tokens), context=opening, soft_targets=targets))
        return found

    def end_task(self, windows: Iterable[Example]) -> None:
        given, found = self.openings.shape[1], set()
        for window in windows:
            if len(window.tokens) > given:
                found.add(window.tokens[:given])
                self.length.clamp_(min=len(window.tokens))
        new = self.openings.new_tensor(sorted(found)).view(-1, given)
        self.openings = torch.cat([self.openings, new]).unique(dim=0)
        self.texts, self.expected = self.texts.new_zeros(0), self.expected.new_zeros(0)
