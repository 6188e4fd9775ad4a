"""Swin's shifted-window attention as one operator, which copies neither the map nor the bias."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .launch import LaunchSettings, launch_kernel, validate_image_size

MAX_WINDOW_SIDE = 8
HEAD_SIZES = (16, 32, 64)


class WindowSettings(NamedTuple):
    """The batch is split into about `program_count` programs, or more to respect `max_images`."""

    max_images: int
    program_count: int
    launch: LaunchSettings


# `program_count` is one wave on an H100's 132 multiprocessors, given the registers and the shared
# memory of a program. `benchmarks/kernels.py --tune` compares alternatives.
SETTINGS = {
    "forward": WindowSettings(8, 4 * 132, LaunchSettings(4, 3)),
    "backward": WindowSettings(16, 2 * 132, LaunchSettings(4, 3)),
}
_REDUCTION_SETTINGS = LaunchSettings(8, 1)


@torch.library.custom_op("stagesweep::window_attention", mutates_args=())
def compute_window_attention(
    qkv: Tensor, table: Tensor, window: list[int], shift: list[int], is_rolled: bool
) -> Tensor:
    """Map `qkv`, [B, H, W, 3 * C] with sides that are multiples of `window`, to [B, H, W, C].

    `table` is timm's `relative_position_bias_table`. With `is_rolled` the caller has applied the
    cyclic `shift` and reverses it, so that `shift` determines only the mask.
    """
    from .triton_window import attend_windows

    validate_image_size(qkv)
    output = _allocate_output(qkv)
    settings = SETTINGS["forward"]
    launch_kernel(
        attend_windows,
        _compute_grid(qkv, table, window, settings),
        settings.launch,
        qkv.contiguous(),
        table.contiguous(),
        output,
        *_list_sizes(qkv, table, window, shift, is_rolled),
    )
    return output


@torch.library.custom_op("stagesweep::window_attention_backward", mutates_args=())
def _compute_gradients(
    output_gradient: Tensor,
    qkv: Tensor,
    table: Tensor,
    window: list[int],
    shift: list[int],
    is_rolled: bool,
) -> tuple[Tensor, Tensor]:
    from .triton_window import differentiate_windows, reduce_bias_gradients

    qkv_gradient, table_gradient = _allocate_gradients(output_gradient, qkv, table)
    settings = SETTINGS["backward"]
    grid = _compute_grid(qkv, table, window, settings)
    head_count, window_count, group_count = grid
    bias_gradients = qkv.new_empty((*grid, MAX_WINDOW_SIDE**4), dtype=torch.float32)
    launch_kernel(
        differentiate_windows,
        grid,
        settings.launch,
        qkv.contiguous(),
        table.contiguous(),
        output_gradient.contiguous(),
        qkv_gradient,
        bias_gradients,
        *_list_sizes(qkv, table, window, shift, is_rolled),
    )
    launch_kernel(
        reduce_bias_gradients,
        (head_count, 2 * window[0] - 1),
        _REDUCTION_SETTINGS,
        bias_gradients,
        table_gradient,
        window_count * group_count,
        *window,
    )
    return qkv_gradient, table_gradient


def _compute_grid(
    qkv: Tensor, table: Tensor, window: list[int], settings: WindowSettings
) -> tuple[int, int, int]:
    """Return the numbers of heads, windows and image groups."""
    batch_size, height, width, _ = qkv.shape
    head_count = table.shape[1]
    window_count = (height // window[0]) * (width // window[1])
    group_count = max(
        math.ceil(batch_size / settings.max_images),
        settings.program_count // (head_count * window_count),
    )
    return head_count, window_count, min(group_count, batch_size)


def _list_sizes(
    qkv: Tensor, table: Tensor, window: list[int], shift: list[int], is_rolled: bool
) -> list[int]:
    """Return the scalar arguments that the forward and the backward kernel share."""
    head_size = qkv.shape[3] // (3 * table.shape[1])
    return [*qkv.shape[:3], *shift, int(is_rolled), *window, head_size]


def _allocate_output(qkv: Tensor, *_: object) -> Tensor:
    return qkv.new_empty((*qkv.shape[:3], qkv.shape[3] // 3))


def _allocate_gradients(
    _output_gradient: Tensor, qkv: Tensor, table: Tensor, *_: object
) -> tuple[Tensor, Tensor]:
    return qkv.new_empty(qkv.shape), table.new_empty(table.shape)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _run_backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
    return *_compute_gradients(output_gradient, *ctx.saved_tensors, *ctx.options), None, None, None


compute_window_attention.register_fake(_allocate_output)
compute_window_attention.register_autograd(_run_backward, setup_context=_save_inputs)
_compute_gradients.register_fake(_allocate_gradients)
