"""FSDP2: each process holds a slice of every weight, of its gradient and of the optimiser's state."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication

from clbench.models.frozen import Frozen
from clbench.strategy.base import Phase
from clbench.training.processes import Processes


def shard(backbone: Any, processes: Processes, precision: str) -> None:
    """Shards one block at a time, so that a model which is still mapped from its files is never held whole.

    A weight that requires a gradient becomes fp32, and a frozen one stays in its saved type for good.
    This is torch's own `fully_shard`, not accelerate's plugin, which on CPUs would only replicate the model.
    """
    mesh = init_device_mesh(processes.device.type, (processes.size,))
    # Under autocast alone, every device would keep a bf16 copy of each weight that it has gathered.
    gathered_in = torch.bfloat16 if precision == "bf16" else torch.float32
    policy = MixedPrecisionPolicy(gathered_in, reduce_dtype=torch.float32)
    blocks = [module for module in backbone.modules() if type(module).__name__ in backbone._no_split_modules]
    for module in (*blocks, backbone):
        for weight in module.parameters():
            if isinstance(weight, Frozen):  # FSDP takes only ordinary tensors.
                values = weight.plain(torch.float32 if weight.requires_grad else weight.saved.dtype)
                torch.utils.swap_tensors(weight, nn.Parameter(values.clone(), weight.requires_grad))
        fully_shard(module, mesh=mesh, reshard_after_forward=True, mp_policy=policy)


def freeze_all_but(module: nn.Module, phases: Iterable[Phase]) -> None:
    module.requires_grad_(False)
    for phase in phases:
        for weight in phase.parameters:
            weight.requires_grad_(True)


def whole(tensor: Tensor) -> Tensor:
    """All of a tensor that may be sharded. Every process must ask for it."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local(tensor: Tensor) -> Tensor:
    """This process's slice of a tensor that may be sharded."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def placed_like(tensor: Tensor, weight: Tensor) -> Tensor:
    """A whole tensor on the device of `weight`, and sharded as it is."""
    if isinstance(weight, DTensor):
        return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)
    return tensor.to(weight.device)


def placed_buffer(name: str, tensor: Tensor, weights: Mapping[str, Tensor], device: torch.device) -> Tensor:
    """A copy on `device` of a stored buffer. One that is named after a weight is sharded as that weight is.

    Such a name is the weight's with slashes for dots, and may go on after a colon: `model/head/bias:value`.
    """
    weight = weights.get(name.partition(":")[0].replace("/", "."))
    if isinstance(weight, DTensor) and weight.shape == tensor.shape:
        return placed_like(tensor, weight).clone()
    return tensor.to(device, copy=True)


def sharded_gradient(loss: Tensor, weights: Sequence[Tensor], module: nn.Module) -> list[Tensor]:
    """The gradient for some sharded `weights` of `module`, of a `loss` that every process has computed.

    `torch.autograd.grad` would find none, because a pass runs on gathered copies of the weights. FSDP hands
    the gradients to the slices only in `backward`, so any that the slices have are set aside meanwhile.
    """
    set_aside = {weight: weight.grad for weight in module.parameters()}
    module.zero_grad()
    loss.backward()
    found = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    for weight, gradient in set_aside.items():
        weight.grad = gradient
    return found


def mixing_with_whole_tensors() -> AbstractContextManager[None]:
    """Inside it, an ordinary tensor may meet a sharded one. It must be the same in every process."""
    return implicit_replication()
