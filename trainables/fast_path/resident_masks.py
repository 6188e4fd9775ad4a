"""How mask classes are stored on the device, and how they become targets after a warp.

A sample is stored as layers of one int32 word a pixel. Layer 0 is its RGBA, and each further layer
holds 4 of its planes. Channel `c` is byte `c % 4` of layer `c // 4`.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ...data.decoding.sample_pixels import PlaneFormat, PlaneLayout, SamplePixels
from ...data.schema import MaskCoding
from .warp import CHANNELS_PER_WORD

_ALPHA_CHANNEL = 3
_FIRST_PLANE_CHANNEL = CHANNELS_PER_WORD
_HALF_COVERAGE_BIT = 128


def count_layers(layout: PlaneLayout, coding: MaskCoding) -> int:
    """Return the length of `encode_layers` for a sample with `layout`."""
    if layout.is_packed and coding.is_exclusive:
        return 2
    return 1 + math.ceil(layout.plane_count / CHANNELS_PER_WORD)


def encode_layers(pixels: SamplePixels, coding: MaskCoding) -> list[np.ndarray]:
    """Return the sample's layers, as flat int32 arrays."""
    layers = [pixels.rgba]
    if pixels.layout.is_packed and coding.is_exclusive:
        # Nearest-neighbour sampling commutes with decoding, so the class map itself is stored.
        layers.append(pixels.get_class_map().astype(np.int32))
    elif pixels.planes:
        padding = [np.zeros_like(pixels.planes[0])] * (-len(pixels.planes) % CHANNELS_PER_WORD)
        planes = [*pixels.planes, *padding]
        for start in range(0, len(planes), CHANNELS_PER_WORD):
            layers.append(cv2.merge(planes[start : start + CHANNELS_PER_WORD]))
    return [layer.reshape(-1).view(np.int32) for layer in layers]


class MaskDecoder:
    """The device's counterpart of `data.loader.select_mask_format`, for the rows of one cache."""

    def __init__(
        self, layouts: Sequence[PlaneLayout], coding: MaskCoding, device: torch.device
    ) -> None:
        self._class_count = len(coding.classes)
        self._is_exclusive = coding.is_exclusive
        self._has_packed_layouts = any(layout.is_packed for layout in layouts)
        indices = {layout: index for index, layout in enumerate(dict.fromkeys(layouts))}
        if self._is_exclusive:
            table = _build_coverage_table(list(indices))
        else:
            table = _build_bit_table(list(indices), self._class_count)
        self._table = torch.from_numpy(table).to(device)
        self._layout_indices = torch.tensor([indices[each] for each in layouts], device=device)

    def decode_masks(self, layers: Sequence[Tensor], rows: Tensor, is_packed: Tensor) -> Tensor:
        """Return the mask target of [B] cache `rows`, from warped layers of [B, S, S, 4] uint8."""
        alpha = layers[0][..., _ALPHA_CHANNEL]
        if self._class_count == 1:
            return alpha >= _HALF_COVERAGE_BIT
        channel_indices, values = self._table[self._layout_indices[rows]].unbind(dim=-1)
        channels = torch.cat(list(layers), dim=-1).permute(0, 3, 1, 2)
        indices = channel_indices[..., None, None].expand(-1, -1, *alpha.shape[1:])
        planes, values = channels.gather(1, indices), values[..., None, None]
        if not self._is_exclusive:
            return (planes & values.to(torch.uint8)) != 0
        class_map, largest = torch.zeros_like(values[:, 0]), 255 - alpha
        for coverage, number in zip(planes.unbind(dim=1), values.unbind(dim=1), strict=True):
            class_map = torch.where(coverage > largest, number, class_map)
            largest = torch.maximum(largest, coverage)
        if self._has_packed_layouts:
            low, middle, high = layers[1][..., :3].int().unbind(dim=-1)
            stored_map = low | middle << 8 | high << 16
            class_map = torch.where(is_packed[:, None, None], stored_map, class_map)
        return class_map


def _locate_class(layout: PlaneLayout, position: int) -> tuple[int, int]:
    """Return the channel of a layout's class at `position`, and the bit that is set inside it."""
    if layout.format is PlaneFormat.BITS:
        return _FIRST_PLANE_CHANNEL + position // 8, 1 << position % 8
    channel = _FIRST_PLANE_CHANNEL + position if layout.plane_count else _ALPHA_CHANNEL
    return channel, _HALF_COVERAGE_BIT


def _build_bit_table(layouts: Sequence[PlaneLayout], class_count: int) -> np.ndarray:
    """Return [layouts, classes, 2]: each class's channel and bit, which is 0 if it is absent."""
    table = np.zeros((len(layouts), class_count, 2), np.int64)
    for entries, layout in zip(table, layouts, strict=True):
        for position, class_index in enumerate(layout.class_indices):
            entries[class_index] = _locate_class(layout, position)
    return table


def _build_coverage_table(layouts: Sequence[PlaneLayout]) -> np.ndarray:
    """Return [layouts, positions, 2]: each coverage plane's channel, and its class's number."""
    class_counts = [len(layout.class_indices) for layout in layouts if not layout.is_packed]
    table = np.zeros((len(layouts), max([1, *class_counts]), 2), np.int64)
    for entries, layout in zip(table, layouts, strict=True):
        for position, class_index in enumerate(() if layout.is_packed else layout.class_indices):
            # The remaining positions repeat this one, which does not change the result.
            entries[position:] = _locate_class(layout, position)[0], class_index + 1
    return table
