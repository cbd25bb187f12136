"""Examples as Avalanche's (x, y, task label), and back.

An x is [3, max_length]: token ids, attention mask and token types. All are padded to one length, because
Avalanche's methods join batches from different tasks.
"""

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


def inputs_of(x: Tensor, has_segments: bool) -> Inputs:
    """A batch of x, without the padding that none of its rows needs."""
    ids, real, segments = x[:, :, : int(x[:, 1].sum(1).max())].unbind(1)
    return Inputs(ids, real, segments if has_segments else None)


def example_of(x: Tensor, y: int) -> Example:
    ids, _, segments = x[:, x[1].bool()]
    return Example(tuple(ids.tolist()), 0, classes=(int(y),), pair_start=int(segments.argmax()))


class _Rows(torch.utils.data.Dataset):
    def __init__(self, examples: Sequence[Example], kind: Kind) -> None:
        self._examples = examples
        self._width = kind.settings.max_length
        self._pad_id = kind.model.pad_token
        never_trained = kind.tasks[-1].info.classes_seen  # The class of a test label that no task trains.
        self.labels = [example.classes[0] if example.classes else never_trained for example in examples]

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        example = self._examples[int(index)]
        length = len(example.tokens)
        x = torch.zeros(3, self._width, dtype=torch.long)
        x[0] = torch.tensor([*example.tokens, *[self._pad_id] * (self._width - length)])
        x[1, :length] = 1
        x[2, example.pair_start or length : length] = 1
        return x, self.labels[int(index)]


def benchmark_of(streams: Mapping[str, Sequence[Sequence[Example]]], kind: Kind) -> Any:
    """A class-incremental benchmark, with an experience for each task of each of `streams`."""
    datasets = {name: [_dataset(task, kind) for task in tasks] for name, tasks in streams.items()}
    return with_classes_timeline(with_task_labels(benchmark_from_datasets(**datasets)))


def _dataset(examples: Sequence[Example], kind: Kind) -> Any:
    if any(len(example.classes) > 1 for example in examples):
        message = "Avalanche takes one class for a row, so a label that several classes meet gets the first."
        warnings.warn(message, stacklevel=1)
    rows = _Rows(examples, kind)
    attributes = [
        DataAttribute(rows.labels, "targets"),
        # Always 0: with one head, LwF distils only the classes that it has seen under that task label.
        DataAttribute([0] * len(examples), "targets_task_labels", use_in_getitem=True),
    ]
    return as_taskaware_classification_dataset(AvalancheDataset([rows], data_attributes=attributes))
