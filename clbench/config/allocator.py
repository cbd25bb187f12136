"""The C allocator's settings, for a process that clbench has to itself."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_is_ours = False


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step would pay page faults for its tensors.

    This affects the whole process, so `clbench.run` leaves it to its caller.
    """
    global _is_ours
    _is_ours = platform.libc_ver()[0] == "glibc"
    _keep_blocks(below=2**28, up_to=2**30)


def return_freed_memory() -> None:
    """Undoes that for a large model, whose steps are so long that memory matters more than page faults."""
    _keep_blocks(below=2**18, up_to=2**24)


def _keep_blocks(below: int, up_to: int) -> None:
    if _is_ours:
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_THRESHOLD, below)
        libc.mallopt(_M_TRIM_THRESHOLD, up_to)
