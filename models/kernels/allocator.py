"""Allocator settings for a process that trains."""

import ctypes
import platform

# Parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_INT_MAX = 2**31 - 1


def retain_freed_memory() -> None:
    """Make glibc reuse large blocks, whose pages would be faulted in again for each use.

    Those are each step's activations on a CPU, and each stage's weights beside a GPU. The
    change is process-wide and permanent, so only workers and the command call this.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _INT_MAX)
