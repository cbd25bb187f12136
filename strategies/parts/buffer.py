"""A store of examples that is checkpointed with its strategy."""

from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
from torch import nn

from clbench import Example


class BalancedBuffer(nn.Module):
    """Holds at most `capacity` examples, equally many of each task. Room that one leaves goes to the rest."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.examples: list[Example] = []

    def add_task(self, data: Sequence[Example], rng: np.random.Generator) -> None:
        by_task: dict[int, list[Example]] = {}
        for example in chain(self.examples, _draw(data, self.capacity, rng)):
            by_task.setdefault(example.task, []).append(example)
        in_turns = chain.from_iterable(zip_longest(*by_task.values()))
        self.examples = list(islice(filter(None, in_turns), self.capacity))

    def sample(self, count: int, rng: np.random.Generator) -> list[Example]:
        return _draw(self.examples, count, rng)

    def get_extra_state(self) -> list[dict[str, Any]]:
        return [example.to_json() for example in self.examples]

    def set_extra_state(self, state: list[dict[str, Any]]) -> None:
        self.examples = [Example.from_json(example) for example in state]


def _draw(data: Sequence[Example], count: int, rng: np.random.Generator) -> list[Example]:
    return [data[int(i)] for i in rng.choice(len(data), min(count, len(data)), replace=False)]
