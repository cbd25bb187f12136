"""A weight that acts as an fp32 tensor, but is held in its saved type, or quantised, until it is written to.

Each operation widens the values that it reads and then drops them, and autograd keeps only the narrow form.
Widening is exact, so models and strategies get the numbers of an fp32 model.
"""

import copy
import ctypes
import mmap
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from clbench.models.quantization import Quantised
from clbench.models.widening import widening_product

aten = torch.ops.aten

_MADV_PAGEOUT = 21


class _Values:
    """The numbers that a frozen weight shares with its views. A copy shares `held`, which never changes."""

    def __init__(self, held: Tensor | Quantised, is_written: bool = False) -> None:
        self.held = held
        self.origin = None if is_written else object()
        """Stands for the values as they were loaded. If it is None, `held` is fp32 and is not shared."""

    def flat(self) -> Tensor:
        return (self.held.unpacked() if isinstance(self.held, Quantised) else self.held).view(-1)

    def make_writable(self) -> None:
        if self.origin:
            saved, self.held, self.origin = self.held, self.flat().to(torch.float32, copy=True), None
            release_pages(saved)

    def copied_to(self, device: torch.device) -> "_Values":
        other = copy.copy(self)
        other.held = self.held.to(device) if self.origin else self.flat().to(device, copy=True)
        return other


class Frozen(Tensor):
    _source: _Values
    _layout: Tensor
    """A tensor on the meta device, which has this one's type, and its place among the values."""
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, values: _Values, layout: Tensor) -> "Frozen":
        place = layout.shape, layout.stride(), layout.storage_offset()
        with torch.inference_mode(False):  # torch refuses an inference tensor as the view of a weight.
            self = Tensor._make_wrapper_subclass(cls, *place, dtype=layout.dtype, device=values.held.device)
        self._source, self._layout = values, layout
        return self

    def __init__(self, values: _Values, layout: Tensor) -> None:
        """`__new__` has done the work."""

    @property
    def origin(self) -> object | None:
        """The same for every copy of a weight as it was loaded, and None once it has been written to."""
        return self._source.origin

    @property
    def saved(self) -> Tensor | Quantised:
        return self._source.held

    def plain(self, dtype: torch.dtype | None = None) -> Tensor:
        """Its values as an ordinary tensor. That may share their memory, so it must not be written to."""
        flat, layout = self._source.flat(), self._layout
        span = 1 + sum((size - 1) * layout.stride(axis) for axis, size in enumerate(layout.shape))
        part = flat[layout.storage_offset() :][: max(span, 0)].to(dtype or self.dtype)
        return part.as_strided(layout.shape, layout.stride())

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, first = kwargs or {}, args[0]
        # In inference mode, torch does not first break an operation such as `reshape` into simple ones.
        if torch.is_inference_mode_enabled() and func._can_decompose():
            return func.decompose(*args, **kwargs)
        if func.is_view and func is not aten.view.dtype:
            layouts = func(first._layout, *args[1:], **kwargs)
            return tree_map_only(Tensor, lambda layout: cls(first._source, layout), layouts)
        if func is aten._to_copy.default and (converted := first._converted(**kwargs)) is not None:
            return converted
        if func is aten.embedding.default:
            return func(first.plain(first.saved.dtype), *args[1:], **kwargs).to(first.dtype)
        if func in (aten.mm.default, aten.addmm.default) and not kwargs and _needs_widening(args[-1]):
            *bias, left, right = args
            return widening_product(plain(left), right.plain(right.saved.dtype), *map(plain, bias))
        for written in _written_by(func, args, kwargs):
            written._source.make_writable()
        args, kwargs = tree_map_only(cls, cls.plain, (args, kwargs))
        return func(*args, **kwargs)

    def _converted(self, dtype: Any = None, device: Any = None, **_: Any) -> "Frozen | None":
        """A move to another device, or autocast's conversion, which autograd would otherwise keep whole."""
        dtype, device = dtype or self.dtype, device or self.device
        if not (self.origin and self.dtype == torch.float32 and dtype.is_floating_point):
            return None
        if (dtype, device) == (self.dtype, self.device) or dtype == torch.float64:
            return None
        values, layout = self._source.copied_to(device), self._layout
        whole = torch.empty(layout.untyped_storage().nbytes() // 4, dtype=dtype, device="meta")
        return Frozen(values, whole.as_strided(layout.shape, layout.stride(), layout.storage_offset()))

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        """`Module.to` and PEFT replace a weight's values in this way."""
        if not isinstance(value, Frozen):
            value = value.detach().contiguous()
            value = Frozen(_Values(value, is_written=True), torch.empty_like(value, device="meta"))
        Tensor.data.__set__(self, value)  # type: ignore[attr-defined]
        self._source, self._layout = value._source, value._layout

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        other = Frozen(self._source.copied_to(self.device), self._layout)
        return nn.Parameter(other, self.requires_grad) if isinstance(self, nn.Parameter) else other

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.plain())

    def numpy(self, *, force: bool = False) -> Any:
        self._source.make_writable()  # The caller may write to the array.
        return self.plain().numpy(force=force)

    def tolist(self) -> Any:
        return self.plain().tolist()


def frozen(saved: Tensor | Quantised, transposed: bool = False) -> Frozen:
    """`saved`, or its transpose, as an fp32 weight."""
    held = saved if isinstance(saved, Quantised) else saved.detach().contiguous()
    layout = torch.empty(saved.shape, dtype=torch.float32, device="meta")
    return Frozen(_Values(held), layout.T if transposed else layout)


def is_as_saved(tensor: Tensor) -> bool:
    return isinstance(tensor, Frozen) and tensor.origin is not None


def plain(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The values of any tensor as an ordinary one, only to be read."""
    return tensor.plain(dtype) if isinstance(tensor, Frozen) else tensor.detach().to(dtype or tensor.dtype)


def unfreeze(weights: Iterable[Tensor]) -> None:
    """Makes ordinary fp32 parameters of them. Each stays the same object, so references to it hold."""
    for weight in weights:
        if isinstance(weight, Frozen):
            weight._source.make_writable()
            torch.utils.swap_tensors(weight, nn.Parameter(weight.plain().contiguous(), weight.requires_grad))


def release_pages(saved: Tensor | Quantised) -> None:
    """Lets Linux take back the part of a mapped file that `saved` lies in. Its values can still be read.

    A file stays mapped while any of its tensors is in use, so replaced weights would stay in memory.
    """
    if sys.platform == "linux" and isinstance(saved, Tensor) and saved.is_cpu:
        start = saved.data_ptr() - saved.data_ptr() % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(saved.nbytes), _MADV_PAGEOUT)


def _written_by(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Frozen]:
    arguments = func._schema.arguments
    given = {argument.name: value for argument, value in zip(arguments, args, strict=False)} | kwargs
    written = [given.get(each.name) for each in arguments if each.alias_info and each.alias_info.is_write]
    return [tensor for tensor in tree_leaves(written) if isinstance(tensor, Frozen)]


def _needs_widening(tensor: Tensor) -> bool:
    return isinstance(tensor, Frozen) and tensor.saved.dtype != tensor.dtype == torch.float32
