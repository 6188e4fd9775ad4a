"""Partition of a feature map into at most 7x7 regions, and its inverse."""

import math

from torch import Tensor
from torch.nn import functional

_MAX_REGIONS_PER_SIDE = 7


def partition_regions(x: Tensor, head_count: int) -> Tensor:
    """Map [B, H, W, C] to [B, heads, regions, tokens, C / heads], padded with zeros."""
    tiles = _view_tiles(x).unflatten(5, (head_count, -1))
    batch_size, row_count, region_height, column_count, region_width, _, _ = tiles.shape
    return tiles.permute(0, 5, 1, 3, 2, 4, 6).reshape(
        batch_size, head_count, row_count * column_count, region_height * region_width, -1
    )


def merge_regions(regions: Tensor, height: int, width: int) -> Tensor:
    """Invert `partition_regions`: return the [B, height, width, C] map without its padding."""
    row_count, region_height = _compute_tiling(height)
    column_count, region_width = _compute_tiling(width)
    tiles = regions.unflatten(3, (region_height, region_width))
    tiles = tiles.unflatten(2, (row_count, column_count))
    padded = tiles.permute(0, 2, 4, 3, 5, 1, 6).reshape(
        len(tiles), row_count * region_height, column_count * region_width, -1
    )
    return padded[:, :height, :width]


def sum_regions(x: Tensor) -> Tensor:
    """Map [B, H, W, C] to the [B, regions, C] sums of each region's tokens."""
    return _view_tiles(x).sum((2, 4)).flatten(1, 2)


def compute_region_shape(height: int, width: int) -> tuple[int, int]:
    """Return the height and width of the regions of a map, including their padding."""
    return _compute_tiling(height)[1], _compute_tiling(width)[1]


def _view_tiles(x: Tensor) -> Tensor:
    """Map [B, H, W, C] to [B, rows, region height, columns, region width, C], padded with zeros."""
    batch_size, height, width, _ = x.shape
    row_count, region_height = _compute_tiling(height)
    column_count, region_width = _compute_tiling(width)
    bottom_padding = row_count * region_height - height
    right_padding = column_count * region_width - width
    if bottom_padding or right_padding:
        x = functional.pad(x, (0, 0, 0, right_padding, 0, bottom_padding))
    return x.view(batch_size, row_count, region_height, column_count, region_width, -1)


def _compute_tiling(length: int) -> tuple[int, int]:
    """Return the number of regions along a side and their length. No region is all padding."""
    region_length = math.ceil(length / _MAX_REGIONS_PER_SIDE)
    return math.ceil(length / region_length), region_length
