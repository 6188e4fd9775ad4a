"""Hand-written replacements for slow or faulty kernels of torch, on a CPU and on a GPU.

One for speed must gain at least 10% on a whole epoch of a realistic stage.
"""

from . import swin  # noqa: F401  (registers its fused class)
from .allocator import retain_freed_memory
from .fusion import has_fused_kernels, use_fused_kernels
from .rewriting import rewrite_for_cpu

__all__ = ["has_fused_kernels", "retain_freed_memory", "rewrite_for_cpu", "use_fused_kernels"]
