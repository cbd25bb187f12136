"""An fp32 product with a 16-bit matrix, which is widened a strip at a time."""

import threading

import torch
from torch import Tensor

_CPU_STRIP, _GPU_STRIP = 2**20, 2**26
"""The weights in a strip. On a CPU, so few stay in its cache between widening and multiplying."""
_of_thread = threading.local()


def widening_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.float() + bias`.

    A strip lies together in memory: it has some columns of a transposed matrix, or else some rows.
    """
    result = left.new_zeros(len(left), right.shape[1])
    if bias is not None:
        result += bias
    is_transposed = right.stride(0) == 1
    lines = right.T if is_transposed else right
    count = max(1, (_CPU_STRIP if left.is_cpu else _GPU_STRIP) // lines.shape[1])
    for start in range(0, len(lines), count):
        these = slice(start, start + count)
        strip = _widened(lines[these])
        if is_transposed:
            result[:, these].addmm_(left, strip.T)
        else:
            result.addmm_(left[:, these], strip)
    return result


def _widened(strip: Tensor) -> Tensor:
    """Valid until the next call. glibc would not reuse freed strips, so they would add up in memory."""
    if not strip.is_cpu:
        return strip.float()
    if len(getattr(_of_thread, "room", ())) < strip.numel():
        with torch.inference_mode(False):  # Otherwise only inference mode could write to it.
            _of_thread.room = torch.empty(strip.numel(), dtype=torch.float32)
    return _of_thread.room[: strip.numel()].view(strip.shape).copy_(strip)
