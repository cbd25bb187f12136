"""Matrix products as 1×1 convolutions, on processors where that is faster.

torch hands fp32 products to MKL, which does not use the AVX-512 units of AMD's processors. It hands
convolutions to oneDNN, which does.
"""

from functools import cache
from typing import Any

import torch
import transformers.pytorch_utils
from torch import Tensor, nn

from clbench.models.model import Model
from clbench.models.shortcuts.base import Shortcut, swap_classes

SMALLEST_SIDE = 48
"""Below this, arranging the operands costs more than it saves."""


@cache
def convolutions_are_faster() -> bool:
    """By the make of the processor, not by timing, so that a machine always gives the same digits."""
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, for matrices."""
    if not _is_worth_it(len(left), right):
        return nn.functional.linear(left, right.T, bias)
    image = left.contiguous()[None, None].permute(0, 3, 1, 2)  # A pixel for each row, with channels last.
    # Dilation changes nothing for a 1×1 kernel, but without it torch uses MKL when it has one thread.
    if right.is_contiguous():
        result = nn.functional.conv_transpose2d(image, right[..., None, None], bias, dilation=2)
    else:
        result = nn.functional.conv2d(image, right.T[..., None, None], bias, dilation=2)
    return result.permute(0, 2, 3, 1).reshape(len(left), -1)


def put_product(into: Tensor, left: Tensor, right: Tensor, add: bool) -> None:
    """`into = left @ right`, or `+=`. Where it can, it writes there at once and so saves a copy."""
    if _is_worth_it(len(left), right) or torch.is_autocast_enabled(into.device.type):
        (into.add_ if add else into.copy_)(product(left, right))
    else:
        into.addmm_(left, right, beta=int(add))


def _is_worth_it(rows: int, right: Tensor) -> bool:
    in_fp32 = right.is_cpu and right.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return in_fp32 and min(rows, *right.shape) >= SMALLEST_SIDE and convolutions_are_faster()


class _Product(torch.autograd.Function):
    """A convolution's own backward pass is slow at the weights' gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        # Detached, because a view that leaves a custom function may not be changed in place.
        return product(left.reshape(-1, len(right)), right, bias).view(*left.shape[:-1], -1).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        left, right, _ = inputs
        ctx.save_for_backward(left if ctx.needs_input_grad[1] else None, right)
        ctx.save_for_forward(left, right)

    @staticmethod
    def jvp(ctx: Any, *changes: Tensor) -> Tensor:
        (left, right), (of_left, of_right, of_bias) = ctx.saved_tensors, changes
        return nn.functional.linear(of_left, right.T, of_bias) + left @ of_right

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), wanted = ctx.saved_tensors, ctx.needs_input_grad
        grads = grad.reshape(-1, grad.shape[-1])
        to_left = product(grads, right.T).view(*grad.shape[:-1], -1) if wanted[0] else None
        to_right = None
        if wanted[1]:  # Laid out as the weight is, so that autograd keeps it instead of copying it.
            rows = left.reshape(-1, len(right))
            to_right = product(rows.T, grads) if right.is_contiguous() else product(grads.T, rows).T
        return to_left, to_right, grads.sum(0) if wanted[2] else None


def _linear(inputs: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    if not _is_worth_it(inputs.numel() // len(right), right):
        return nn.functional.linear(inputs, right.T, bias)
    return _Product.apply(inputs, right, bias)


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return _linear(inputs, self.weight.T, self.bias)


class Conv1D(transformers.pytorch_utils.Conv1D):
    """GPT-2's linear layer, whose weight is transposed."""

    def forward(self, inputs: Tensor) -> Tensor:
        return _linear(inputs, self.weight, self.bias)


class ConvolutionProducts(Shortcut):
    name = "oneDNN products"

    def applies(self, model: Model) -> bool:
        return model.backbone.device.type == "cpu" and convolutions_are_faster()

    def switch(self, model: Model, on: bool) -> None:
        faster: dict[type, type] = {nn.Linear: Linear, transformers.pytorch_utils.Conv1D: Conv1D}
        layers: Any = (
            layer for layer in model.backbone.base_model.modules() if isinstance(layer, tuple(faster))
        )
        swap_classes([layer for layer in layers if min(layer.weight.shape) >= SMALLEST_SIDE], faster, on)
