"""The launch of a Triton kernel with fixed settings. Autotuning cannot run in a graph capture."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class LaunchSettings(NamedTuple):
    """Triton's `num_warps`, `num_stages` and `maxnreg` for 16-bit inputs."""

    warp_count: int
    stage_count: int
    max_registers: int | None = None


def launch_kernel(
    kernel: Any,
    grid: tuple[int, ...],
    settings: LaunchSettings,
    first_tensor: Tensor,
    *arguments: object,
) -> None:
    """Launch `kernel` on the current stream of the device of `first_tensor`, its first argument."""
    if first_tensor.dtype == torch.float32:
        # Products without tensor cores need more registers, and the tiles more shared memory.
        settings = LaunchSettings(min(2 * settings.warp_count, 8), 1)
    with torch.cuda.device_of(first_tensor):
        kernel[grid](
            first_tensor,
            *arguments,
            num_warps=settings.warp_count,
            num_stages=settings.stage_count,
            maxnreg=settings.max_registers,
        )


def validate_image_size(x: Tensor) -> None:
    """Raise `ValueError` unless offsets within one image of the batch `x` fit in int32."""
    if x.shape[1:].numel() >= 2**31:
        raise ValueError(f"one image must have fewer than 2**31 elements, got {list(x.shape[1:])}")
