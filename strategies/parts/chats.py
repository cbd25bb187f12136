"""A store of the chats that a model wrote, which hands them out as examples with soft targets."""

import torch
from torch import Tensor, nn

from clbench import Example, Model

from .chat_writing import LENGTH, UNUSED, chat_frame, write_chats
from .sampling import rows_that_fit

_ROWS_AT_ONCE = 96
"""On a CPU."""


class Chats(nn.Module):
    tokens: Tensor
    """[chats, positions]: each prompt with its answer, padded with `UNUSED`."""
    prompt_lengths: Tensor
    expected: Tensor
    """[chats, `LENGTH`, draws], for each token of the answer."""
    turns: Tensor
    """Chats used in earlier tasks, so that the next task goes on to others."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("tokens", "prompt_lengths", "expected"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))
        self.register_buffer("turns", torch.tensor(0))
        self._per_step = 0

    def begin_task(
        self, model: Model, per_step: int, steps: int, capacity: int, draws: int, gpu_memory: int | None
    ) -> None:
        """Has `model` write as many more as these steps need, up to `capacity` tokens in all."""
        self._per_step, wanted = per_step, min(per_step * steps, max(1, capacity // LENGTH))
        frame = chat_frame(model)
        length = len(frame.before) + LENGTH + len(frame.after)
        most = rows_that_fit(model, length, gpu_memory) if gpu_memory else _ROWS_AT_ONCE
        sizes = [min(most, wanted - done) for done in range(len(self.tokens), wanted, most)]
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
        return self.tokens[self.tokens != UNUSED][:, None].expand(-1, self.expected.shape[2])

    def _example(self, number: int, weight: float) -> Example:
        tokens = tuple(token for token in self.tokens[number].tolist() if token != UNUSED)
        prompt, answer = tokens[: self.prompt_lengths[number]], tokens[self.prompt_lengths[number] :]
        targets = tuple(map(tuple, self.expected[number, : len(answer)].tolist()))
        # The first tokens decide what form an answer takes, and a narrow task pulls hardest at them.
        shares = [place**-0.5 for place in range(1, len(answer) + 1)]
        weights = tuple(weight * share / sum(shares) for share in shares)
        return Example(answer, -1, weights, context=prompt, soft_targets=targets, is_chat=True)
