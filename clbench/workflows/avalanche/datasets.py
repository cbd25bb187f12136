"""Examples as Avalanche's (x, y, task label), and back."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline, with_task_labels
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute, as_taskaware_classification_dataset
from torch import Tensor

from clbench.data.examples import Example
from clbench.kinds.base import Kind
from clbench.models.model import Inputs


class Encoding:
    """An x is [3, width]: token ids, attention mask and token types.

    All have one width, because Avalanche's methods join batches from different tasks.
    """

    def __init__(self, width: int, pad_id: int, classes: int) -> None:
        self.width, self.pad_id, self.classes = width, pad_id, classes

    def x(self, example: Example) -> Tensor:
        length = len(example.tokens)
        x = torch.zeros(3, self.width, dtype=torch.long)
        x[0] = torch.tensor([*example.tokens, *[self.pad_id] * (self.width - length)])
        x[1, :length] = 1
        x[2, example.pair_start or length : length] = 1
        return x

    def y(self, example: Example) -> int:
        """A test label that is never trained has no class, and gets the number after the last."""
        return example.classes[0] if example.classes else self.classes


def encoding_of(kind: Kind) -> Encoding:
    pad_id = kind.model.tokenizer.pad_token_id or 0
    return Encoding(kind.settings.max_length, pad_id, kind.tasks[-1].info.classes_seen)


def inputs_of(x: Tensor, has_segments: bool) -> Inputs:
    """A batch of x, without the padding that none of its rows needs."""
    ids, real, segments = x[:, :, : int(x[:, 1].sum(1).max())].unbind(1)
    return Inputs(ids, real, segments if has_segments else None)


def example_of(x: Tensor, y: int) -> Example:
    ids, _, segments = x[:, x[1].bool()]
    return Example(tuple(ids.tolist()), 0, classes=(int(y),), pair_start=int(segments.argmax()))


class _Rows(torch.utils.data.Dataset):
    def __init__(self, examples: Sequence[Example], encoding: Encoding) -> None:
        self._examples, self._encoding = examples, encoding

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        example = self._examples[int(index)]
        return self._encoding.x(example), self._encoding.y(example)


def benchmark_of(streams: Mapping[str, Sequence[Sequence[Example]]], encoding: Encoding) -> Any:
    """A class-incremental benchmark, with an experience for each task of each of `streams`."""
    datasets = {name: [_dataset(task, encoding) for task in tasks] for name, tasks in streams.items()}
    return with_classes_timeline(with_task_labels(benchmark_from_datasets(**datasets)))


def _dataset(examples: Sequence[Example], encoding: Encoding) -> Any:
    if any(len(example.classes) > 1 for example in examples):
        message = "Avalanche takes one class for a row, so a label that several classes meet gets the first."
        warnings.warn(message, stacklevel=1)
    attributes = [
        DataAttribute([encoding.y(example) for example in examples], "targets"),
        # Always 0: with one head, LwF distils only the classes that it has seen under that task label.
        DataAttribute([0] * len(examples), "targets_task_labels", use_in_getitem=True),
    ]
    rows = AvalancheDataset([_Rows(examples, encoding)], data_attributes=attributes)
    return as_taskaware_classification_dataset(rows)
