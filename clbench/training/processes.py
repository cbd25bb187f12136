"""The processes that share one run. Every method also works with a single process."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import filterfalse, islice
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, gather_object
from torch import nn

from clbench.config.errors import UserError
from clbench.models.frozen import is_as_saved, plain

Item = TypeVar("Item")
T = TypeVar("T")

_TIMEOUT = timedelta(hours=3)  # The others wait while the first writes a checkpoint of a large model.


def new_accelerator() -> Accelerator:
    return Accelerator(
        cpu=not torch.cuda.is_available(),  # Never MPS or another device whose cost is not measured.
        kwargs_handlers=[
            InitProcessGroupKwargs(backend=None, timeout=_TIMEOUT),
            # Whether every trainable weight gets a gradient is up to the strategy. Its buffers, such as EWC's
            # anchors, can be as large as the model, so they are broadcast after each task and not each step.
            DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False),
        ],
    )


def resolve_precision(asked: str, device: torch.device) -> str:
    """On CPU `auto` stays fp32, so that CPU results do not depend on the processor's generation."""
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "bf16" and device.type == "cuda" and not native_bf16:
        raise UserError("This GPU has no bf16. Use --set precision=fp32.")
    if asked == "auto":
        return "bf16" if native_bf16 else "fp32"
    return asked


class Processes:
    """Every process holds the same data and runs the same hooks. Only the loop and scoring share work out."""

    def __init__(self) -> None:
        accelerator = new_accelerator()
        self.device: torch.device = accelerator.device
        self.rank: int = accelerator.process_index
        self.size: int = accelerator.num_processes
        self.counted = self.rank == 0
        """Whether this process's passes count as cost now. Work that all of them repeat counts once."""

    def split(self, items: Iterable[Item]) -> Iterator[tuple[Item, bool]]:
        """This process's item of each round, and whether it is its own.

        Sharded weights need every process in every pass, so one left without an item repeats another's.
        """
        remaining = iter(items)
        try:
            while group := list(islice(remaining, self.size)):
                self.counted = self.rank < len(group)
                yield group[self.rank if self.counted else 0], self.counted
        finally:
            self.counted = self.rank == 0

    def map(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        """`work` on each item, done once among the processes. All get every result, in order."""
        for item, own in self.split(items):
            result = work(item)
            yield from gather_object([result] if own else [])

    def gather(self, value: T) -> list[T]:
        return gather_object([value])

    def on_main(self, action: Callable[[], T]) -> T:
        """Only the first process acts. All get its answer, or its error."""
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome[0] = action()
            except UserError as error:
                outcome[0] = error
        if isinstance(broadcast_object_list(outcome)[0], UserError):
            raise outcome[0]
        return outcome[0]

    def broadcast(self, module: nn.Module) -> None:
        """Gives all the first process's tensors: on GPUs, hooks' results may differ in the last digits."""
        if self.size > 1:
            for tensor in filterfalse(is_as_saved, (*module.parameters(), *module.buffers())):
                first = plain(tensor).to(self.device).contiguous()
                torch.distributed.broadcast(first, 0)
                tensor.detach().copy_(first)
