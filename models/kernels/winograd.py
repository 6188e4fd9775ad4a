"""Winograd convolution (Lavin and Gray, 2016), which torch's CPU kernels lack.

A 4x4 output tile takes 36 multiplications instead of 144. It needs fp32, in which the error is
about 2e-5 of the outputs' standard deviation.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .im2col import Im2ColConv2d, compute_window_indices, finalize_output

_INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5)


class _Transforms(NamedTuple):
    """The matrices that are applied to flattened output tiles, weights and input tiles."""

    output: Tensor
    weight: Tensor
    input: Tensor


class WinogradConv2d(Im2ColConv2d):
    """A 3x3 convolution with stride 1. Maps with a side below 4 use im2col."""

    def forward(self, input: Tensor) -> Tensor:
        batch_size, channels, height, width = input.shape
        if min(height, width) < 4:
            return super().forward(input)
        tile_size = 4 if min(height, width) > 6 else 2
        transforms = _compute_transforms(tile_size)
        term_count = len(transforms.input)
        row_count = math.ceil(height / tile_size)
        column_count = math.ceil(width / tile_size)
        tiled_height = row_count * tile_size
        tiled_width = column_count * tile_size

        padding = (0, 0, 0, 0, 1, tiled_width - width + 1, 1, tiled_height - height + 1)
        padded = functional.pad(input.permute(2, 3, 0, 1), padding)  # [H, W, B, C]
        windows = compute_window_indices(
            padded.size(0), padded.size(1), tile_size + 2, (tile_size, tile_size)
        )
        tiles = padded.flatten(0, 1).index_select(0, windows.permute(2, 3, 0, 1).flatten())
        tiles = transforms.input @ tiles.view(term_count, -1)
        weights = transforms.weight @ self.weight.permute(2, 3, 0, 1).reshape(9, -1)
        products = tiles.view(term_count, -1, channels) @ weights.view(term_count, -1, channels).mT

        output = transforms.output @ products.flatten(1)
        output = output.view(tile_size, tile_size, row_count, column_count, batch_size, -1)
        output = output.permute(4, 2, 0, 3, 1, 5).reshape(batch_size, tiled_height, tiled_width, -1)
        return finalize_output(output[:, :height, :width], self.bias)


@functools.cache
def _compute_transforms(tile_size: int) -> _Transforms:
    """Build the Toom-Cook matrices, which evaluate polynomials at the points and at infinity."""
    points = torch.tensor(_INTERPOLATION_POINTS[: tile_size + 1], dtype=torch.float64)

    def build_vandermonde(coefficient_count: int) -> Tensor:
        finite_rows = torch.vander(points, coefficient_count, increasing=True)
        return torch.cat([finite_rows, torch.eye(coefficient_count)[-1:]])

    def expand_to_2d(matrix: Tensor) -> Tensor:
        return torch.kron(matrix.contiguous(), matrix.contiguous()).float()

    return _Transforms(
        output=expand_to_2d(build_vandermonde(tile_size).T),
        weight=expand_to_2d(build_vandermonde(3)),
        input=expand_to_2d(build_vandermonde(tile_size + 2).inverse().T),
    )
