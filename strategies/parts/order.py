"""Order statistics of tensors with millions of entries."""

import numpy as np
from torch import Tensor


def kth_smallest(sizes: Tensor, k: int) -> Tensor:
    """`kthvalue` for entries that are not negative. On a CPU, NumPy's selection is many times as fast."""
    sizes = sizes.flatten().float()
    if not sizes.is_cpu:
        return sizes.kthvalue(k).values
    # Such floats are ordered as their bits are, and integers are quicker to compare.
    bits = sizes.numpy().view(np.int32)
    if len(bits) - np.count_nonzero(bits) >= k:  # As in an embedding table, most of whose rows are not read.
        return sizes.new_zeros(())
    return sizes.new_tensor(np.partition(bits, k - 1)[k - 1].view(np.float32))
