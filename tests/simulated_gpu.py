"""A stand-in for a GPU, on which a tensor on the wrong device is an error, as on a real one.

Every tensor really lives on the CPU. One that was put on the GPU has a mark on its storage, says that its
device is `cuda:0`, and passes the mark on to whatever is computed from it. So clbench takes the branches that
it would take on a GPU. This shows nothing of CUDA's kernels, its memory, NCCL, or the inside of a backward
pass, and autocast follows the CPU's list of operations.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from clbench.models.frozen import Frozen

GPU = torch.device("cuda", 0)
MEMORY = 2**30

_CPU = torch.device("cpu")
_ANOTHER_CPU = torch.device("cpu", 1)  # A move to it makes a copy, as a move between devices does.
_MOVES = {"to", "cpu", "cuda", "type_as"}
_INDEXING = {"__getitem__", "__setitem__"}
# These take tensors from both devices, and their result lies where the first of them does.
_CROSSING = {"copy_", "__set__", "expand_as", "view_as", "_has_compatible_shallow_copy_type"}
# Most operations take a CPU tensor without dimensions as a plain number, but these do not.
_JOINING = {"cat", "stack"}


class WrongDevice(BaseException):
    """Not an `Exception`, so that code which falls back after an error cannot hide it."""


def is_on_gpu(tensor):
    return getattr(_storages(tensor)[0], "is_on_gpu", False)


def _storages(tensor):
    """A frozen weight has none of its own, and a quantised one has several."""
    held = tensor.saved if isinstance(tensor, Frozen) else tensor
    parts = [held] if isinstance(held, Tensor) else _tensors_in([held.codes, vars(held.scales)])
    return [part.untyped_storage() for part in parts]


def _tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors_in(part)]
    return []


def _mark(result):
    for tensor in _tensors_in(result):
        for storage in _storages(tensor):
            storage.is_on_gpu = True
    return result


class _TwoDevices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            return _attribute(function, args[0])
        if name in _MOVES:
            return _moved(name, *args, **kwargs)
        if name == "_parse_to":  # It only reads the arguments of `Module.to`.
            return function(*args, **kwargs)
        given = _tensors_in((args, kwargs))
        on_gpu = any(map(is_on_gpu, given))
        if (device := kwargs.get("device")) is not None:
            on_gpu = torch.device(device).type == "cuda"
            kwargs = kwargs | {"device": _CPU if on_gpu else device}
        elif name in _CROSSING:
            on_gpu = is_on_gpu(given[0]) and name != "__set__"
        elif on_gpu:
            _check(name, args, given)
        if on_gpu and kwargs.get("generator") is not None:
            raise WrongDevice(f"{name} draws on the GPU from a generator of the CPU.")
        result = function(*args, **kwargs)
        return _mark(result) if on_gpu else result


def _attribute(getter, tensor):
    value = getter(tensor)
    if not is_on_gpu(tensor):
        return value
    return {"device": GPU, "is_cuda": True, "is_cpu": False}.get(getter.__self__.__name__, _mark(value))


def _moved(name, tensor, *args, copy=False, **kwargs):
    other = args[0] if args and isinstance(args[0], Tensor) else None
    if name in ("cpu", "cuda"):
        device, dtype = torch.device(name), None
    elif other is not None:
        device, dtype = GPU if is_on_gpu(other) else other.device, other.dtype
    else:
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    to_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
    if device is None or device.type != "meta":
        device = tensor.device if to_gpu == is_on_gpu(tensor) else _ANOTHER_CPU
    result = tensor.to(device, dtype or tensor.dtype, copy=copy)
    return _mark(result) if to_gpu else result


def _check(name, args, given):
    """Raises what a GPU would for an operation with at least one tensor on it."""
    if name in ("numpy", "__array__"):
        raise WrongDevice("NumPy cannot read a tensor that is on the GPU.")
    must_be_on_gpu = [tensor for tensor in given if tensor.ndim or name in _JOINING]
    if name in _INDEXING:
        # Indices may come from the CPU. So may the values for a slice, which are simply copied.
        has_index_tensor = bool(_tensors_in(args[1]))
        values = _tensors_in(args[2:]) if has_index_tensor else []
        if has_index_tensor and not is_on_gpu(args[0]) and any(map(is_on_gpu, given)):
            raise WrongDevice(f"{name} on a tensor of the CPU got one from the GPU.")
        must_be_on_gpu = [tensor for tensor in values if tensor.ndim]
    elif name.endswith("_") and not name.endswith("__"):
        must_be_on_gpu.append(given[0])  # It is written to.
    if not all(map(is_on_gpu, must_be_on_gpu)):
        raise WrongDevice(f"{name} got tensors from both the GPU and the CPU.")


def _on_the_cpu(function, position):
    """`function`, with `cpu` in place of the `cuda` that it is given at that position or as `device_type`."""

    def replaced(*args, **kwargs):
        if kwargs.get("device_type") == "cuda":
            kwargs["device_type"] = "cpu"
        elif args[position : position + 1] == ("cuda",):
            args = (*args[:position], "cpu", *args[position + 1 :])
        return function(*args, **kwargs)

    return replaced


@contextmanager
def simulated_gpu():
    """Inside it, a run in this process finds one GPU, which has bf16."""
    accelerator = SimpleNamespace(device=GPU, process_index=0, num_processes=1, prepare=lambda module: module)
    replacements = {
        "clbench.training.processes.new_accelerator": lambda: accelerator,
        "clbench.training.loop.new_accelerator": lambda: accelerator,
        "torch.autocast.__init__": _on_the_cpu(torch.autocast.__init__, 1),
        "torch.is_autocast_enabled": _on_the_cpu(torch.is_autocast_enabled, 0),
        "torch.accelerator.synchronize": lambda: None,
        "torch.cuda.synchronize": lambda: None,
        "torch.cuda.is_bf16_supported": lambda **_: True,
        "torch.cuda.get_device_name": lambda _: "simulated GPU",
        "torch.cuda.get_device_properties": lambda _: SimpleNamespace(total_memory=MEMORY),
        "torch.cuda.reset_peak_memory_stats": lambda _: None,
        "torch.cuda.max_memory_allocated": lambda _: 0,
        "torch.cuda.get_rng_state": lambda *_: torch.get_rng_state(),
        "torch.cuda.set_rng_state": lambda state, *_: torch.set_rng_state(state),
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(mock.patch(target, replacement))
        with _TwoDevices():
            yield
