"""Attention from each region of a map to selected other regions, without copies or dense masks."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .launch import LaunchSettings, launch_kernel, validate_image_size


class RoutedSettings(NamedTuple):
    """`tile_size` is the number of tokens that a program handles at a time."""

    tile_size: int
    launch: LaunchSettings


class RoutedLayout(NamedTuple):
    """The kernels' compile-time constants. `triton_routed.py` defines cells and tiles."""

    height: int
    width: int
    head_count: int
    head_size: int
    region_height: int
    region_width: int
    regions_per_row: int
    region_count: int
    is_masked: bool
    cell_height: int
    cell_width: int
    cells_per_row: int
    tile_size: int
    tiles_per_cell: int
    tile_count: int
    key_tile_count: int
    """The number of tiles that a tile of queries attends to."""


# By the size of a region. `benchmarks/kernels.py --tune` compares alternatives.
SETTINGS = {
    "small": RoutedSettings(64, LaunchSettings(4, 2)),
    "medium": RoutedSettings(16, LaunchSettings(1, 2)),
    "large": RoutedSettings(64, LaunchSettings(4, 2)),
}
_MAX_SMALL_REGION_TOKENS = 8
_MAX_MEDIUM_REGION_TOKENS = 32


def compute_routed_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    routes: Tensor,
    region_shape: tuple[int, int],
    head_size: int,
) -> Tensor:
    """Attend over [B, H, W, C] maps of at most 63 regions, of which the last may be cut off.

    `routes`, [B, regions, top_k] in int64, lists the distinct regions that each region attends to.
    """
    route_bits = (torch.ones_like(routes) << routes).sum(2)
    output, _ = _attend(query, key, value, route_bits, [*region_shape], head_size, routes.shape[2])
    return output


def classify_region(token_count: int) -> str:
    """Return the key in `SETTINGS` for regions of `token_count` tokens."""
    if token_count <= _MAX_SMALL_REGION_TOKENS:
        return "small"
    return "medium" if token_count <= _MAX_MEDIUM_REGION_TOKENS else "large"


@torch.library.custom_op("stagesweep::routed_attention", mutates_args=())
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    route_bits: Tensor,
    region_shape: list[int],
    head_size: int,
    top_k: int,
) -> tuple[Tensor, Tensor]:
    from .triton_routed import attend_routes

    validate_image_size(query)
    outputs = _allocate_outputs(query, key, value, route_bits, region_shape, head_size, top_k)
    inputs = [tensor.contiguous() for tensor in (query, key, value, route_bits)]
    _launch_over_tiles(attend_routes, [*inputs, *outputs], region_shape, head_size, top_k)
    return outputs


@torch.library.custom_op("stagesweep::routed_attention_backward", mutates_args=())
def _compute_gradients(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    route_bits: Tensor,
    output: Tensor,
    log_sums: Tensor,
    output_gradient: Tensor,
    region_shape: list[int],
    head_size: int,
    top_k: int,
) -> tuple[Tensor, Tensor, Tensor]:
    from .triton_routed import differentiate_keys, differentiate_queries

    gradients = _allocate_gradients(query)
    deltas = log_sums.new_empty(log_sums.shape)
    inputs = (query, key, value, route_bits, log_sums, output_gradient, deltas)
    tensors = [tensor.contiguous() for tensor in inputs]
    options = region_shape, head_size, top_k
    _launch_over_tiles(
        differentiate_queries, [*tensors, output.contiguous(), gradients[0]], *options
    )
    _launch_over_tiles(differentiate_keys, [*tensors, *gradients[1:]], *options)
    return gradients


def _launch_over_tiles(
    kernel: Any, tensors: list[Tensor], region_shape: list[int], head_size: int, top_k: int
) -> None:
    batch_size, height, width, channel_count = tensors[0].shape
    region_height, region_width = region_shape
    region_class = classify_region(region_height * region_width)
    tile_size, settings = SETTINGS[region_class]
    is_masked = region_class == "small"
    cell_height, cell_width = (height, width) if is_masked else region_shape
    regions_per_row = math.ceil(width / region_width)
    cells_per_row = math.ceil(width / cell_width)
    tiles_per_cell = math.ceil(cell_height * cell_width / tile_size)
    layout = RoutedLayout(
        height=height,
        width=width,
        head_count=channel_count // head_size,
        head_size=head_size,
        region_height=region_height,
        region_width=region_width,
        regions_per_row=regions_per_row,
        region_count=math.ceil(height / region_height) * regions_per_row,
        is_masked=is_masked,
        cell_height=cell_height,
        cell_width=cell_width,
        cells_per_row=cells_per_row,
        tile_size=tile_size,
        tiles_per_cell=tiles_per_cell,
        tile_count=math.ceil(height / cell_height) * cells_per_row * tiles_per_cell,
        key_tile_count=tiles_per_cell if is_masked else top_k * tiles_per_cell,
    )
    grid = layout.head_count * layout.tile_count, batch_size
    launch_kernel(kernel, grid, settings, *tensors, layout)


def _allocate_outputs(
    query: Tensor,
    _key: Tensor,
    _value: Tensor,
    _route_bits: Tensor,
    _region_shape: list[int],
    head_size: int,
    _top_k: int,
) -> tuple[Tensor, Tensor]:
    batch_size, height, width, channel_count = query.shape
    statistics_shape = batch_size, channel_count // head_size, height * width
    return query.new_empty(query.shape), query.new_empty(statistics_shape, dtype=torch.float32)


def _allocate_gradients(query: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(query.shape), query.new_empty(query.shape)


def _save_tensors(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:4], *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.options = inputs[4:]


def _run_backward(ctx: Any, output_gradient: Tensor, _: None) -> tuple[Tensor | None, ...]:
    gradients = _compute_gradients(*ctx.saved_tensors, output_gradient, *ctx.options)
    return *gradients, None, None, None, None


_attend.register_fake(_allocate_outputs)
_attend.register_autograd(_run_backward, setup_context=_save_tensors)
_compute_gradients.register_fake(_allocate_gradients)
