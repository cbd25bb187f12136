"""A module's state as tensors and JSON, the only two things that a checkpoint may hold."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from clbench.config.errors import UserError
from clbench.data.spool import compact_json
from clbench.models.frozen import is_as_saved
from clbench.training.sharding import placed_buffer, placed_like

_EXTRA = "_extra_state"


def split_state(module: nn.Module, without: Collection[str] = ()) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Its tensors, tied ones once and none that is named in `without`, and its parts' `get_extra_state`."""
    tensors: dict[int | str, tuple[str, Tensor]] = {}
    extras = {}
    for name, value in module.state_dict(keep_vars=True).items():
        if name.endswith(_EXTRA):
            extras[name] = json.loads(_json(value))
        else:
            # Buffers that merely start out as one tensor may part ways, so only parameters count as tied.
            tied = id(value) if isinstance(value, nn.Parameter) else name
            tensors.setdefault(tied, (name, value.detach()))
    return {name: tensor for name, tensor in tensors.values() if name not in without}, extras


def state_bytes(module: nn.Module, without: Collection[str] = ()) -> int:
    """The size of its state, with weights counted in fp32 whatever type they are held in."""
    tensors, extras = split_state(module, without)
    weights = dict(module.named_parameters())
    sizes = (4 * tensor.numel() if name in weights else tensor.nbytes for name, tensor in tensors.items())
    return sum(len(_json(value)) for value in extras.values()) + sum(sizes)


def _json(value: Any) -> bytes:
    try:
        return compact_json(value)
    except TypeError as error:
        raise UserError(f"A strategy's get_extra_state must return JSON values: {error}.") from error


def restore_state(
    module: nn.Module,
    tensors: Iterable[tuple[str, Tensor]],
    extras: dict[str, Any],
    device: torch.device,
    without: Collection[str] = (),
) -> None:
    """Parameters must exist already. Buffers may be new, or have another size than they have now.

    Every parameter must be among `tensors`, or be named in `without`.
    """
    weights = dict(module.named_parameters())
    missing = {name: weight for name, weight in weights.items() if name not in without}
    for name, tensor in tensors:
        owner, _, attribute = name.rpartition(".")
        if (weight := missing.pop(name, None)) is not None:
            values = placed_like(tensor, weight)
            if not (is_as_saved(weight) and torch.equal(weight, values)):  # Writing to it would widen it.
                weight.detach().copy_(values)
        else:
            _holder(module, owner).register_buffer(
                attribute, placed_buffer(attribute, tensor, weights, device)
            )
    if missing:
        raise ValueError(f"it has no weight named {next(iter(missing))}")
    for name, value in extras.items():
        module.get_submodule(name.rpartition(".")[0]).set_extra_state(value)


def _holder(module: nn.Module, name: str) -> nn.Module:
    try:
        return module.get_submodule(name)
    except AttributeError as error:
        if not name.startswith("strategy."):
            raise
        raise UserError(
            f"The strategy's module `{name.split('.')[3]}` cannot be restored, because it was not made in "
            "`__init__` or `grow`. For a frozen copy of the model, use `ctx.teacher()`."
        ) from error
