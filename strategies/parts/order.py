"""Order statistics of tensors with millions of entries."""

import torch
from torch import Tensor


def kth_smallest(sizes: Tensor, k: int) -> Tensor:
    """`kthvalue` for entries that are not negative, several times as fast on a CPU.

    Such floats are ordered as their bits are. So a count of the leading bits finds the few entries
    among which the answer lies.
    """
    sizes = sizes.flatten().float()
    if len(sizes) - sizes.count_nonzero() >= k:  # As in an embedding table, most of whose rows are not read.
        return sizes.new_zeros(())
    leading = sizes.view(torch.int32) >> 16
    up_to = leading.bincount().cumsum(0)
    group = int(torch.searchsorted(up_to, k))
    near = sizes[leading == group]
    return near.kthvalue(k - int(up_to[group]) + len(near)).values
