"""A decoded sample, in a form whose mask classes can be resampled without blending."""

import math
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

import cv2
import numpy as np

from .images import resize_image

_MAX_COVERAGE_PLANES = 4
_MAX_INDEX = 255


class PlaneFormat(Enum):
    """How a sample's planes hold the mask classes that occur in it."""

    COVERAGE = auto()
    """Each class's share of the pixel. It can be interpolated, which keeps borders exact."""
    INDEX = auto()
    """One plane: the class's position from 1, or 0. For many classes that exclude each other."""
    BITS = auto()
    """A bit for each class. For many classes that overlap."""


class PlaneLayout(NamedTuple):
    class_indices: tuple[int, ...] = ()
    """The classes that occur in the sample, as indices into its coding."""
    format: PlaneFormat = PlaneFormat.COVERAGE

    @classmethod
    def select_format(cls, class_indices: tuple[int, ...], is_exclusive: bool) -> Self:
        if len(class_indices) <= _MAX_COVERAGE_PLANES:
            return cls(class_indices)
        is_indexed = is_exclusive and len(class_indices) <= _MAX_INDEX
        return cls(class_indices, PlaneFormat.INDEX if is_indexed else PlaneFormat.BITS)

    @property
    def is_packed(self) -> bool:
        """Whether only nearest-neighbour resampling keeps the planes' meaning."""
        return self.format is not PlaneFormat.COVERAGE

    @property
    def plane_count(self) -> int:
        class_count = len(self.class_indices)
        if self.format is PlaneFormat.COVERAGE:
            return class_count if class_count > 1 else 0  # alpha is a single class's coverage
        return 1 if self.format is PlaneFormat.INDEX else math.ceil(class_count / 8)

    def pack_masks(self, masks: Iterable[np.ndarray], shape: tuple[int, ...]) -> list[np.ndarray]:
        """Return the packed planes of a bool mask of `shape` for each of the classes."""
        planes = [np.zeros(shape, np.uint8) for _ in range(self.plane_count)]
        for position, mask in enumerate(masks):
            if self.format is PlaneFormat.INDEX:
                planes[0][mask] = position + 1
            else:
                planes[position // 8][mask] |= 1 << position % 8
        return planes


class SamplePixels(NamedTuple):
    rgba: np.ndarray
    """[H, W, 4] uint8. Alpha is the coverage of all mask classes, so one warp moves both."""
    planes: Sequence[np.ndarray] = ()
    """[H, W] uint8 each."""
    layout: PlaneLayout = PlaneLayout()

    def resample(self, function: Callable[[np.ndarray, bool], np.ndarray]) -> Self:
        """Apply `function(array, is_packed)` to the image and to each plane."""
        planes = [function(plane, self.layout.is_packed) for plane in self.planes]
        return self._replace(rgba=function(self.rgba, False), planes=planes)

    def resize(self, width: int, height: int) -> Self:
        return self.resample(lambda array, is_packed: resize_plane(array, width, height, is_packed))

    def get_masks(self, class_count: int) -> np.ndarray:
        """Return [class_count, H, W] bool."""
        masks = np.zeros((class_count, *self.rgba.shape[:2]), bool)
        for position, class_index in enumerate(self.layout.class_indices):
            masks[class_index] = self._get_mask(position)
        return masks

    def get_class_map(self) -> np.ndarray:
        """Return [H, W] integers for classes that exclude each other: k + 1 for class k, or 0."""
        numbers = [index + 1 for index in self.layout.class_indices]
        if self.layout.format is PlaneFormat.BITS:
            masks = self.get_masks(max(numbers))
            return (masks.argmax(axis=0) + 1) * masks.any(axis=0)
        lookup = np.zeros(_MAX_INDEX + 1, np.int32)
        lookup[1 : len(numbers) + 1] = numbers
        if self.layout.format is PlaneFormat.INDEX:
            return cv2.LUT(self.planes[0], lookup)
        # Where three regions meet, none may cover half of the pixel, so the largest one wins.
        alpha = cv2.extractChannel(self.rgba, 3)
        positions, largest = np.zeros_like(alpha), 255 - alpha
        for position, coverage in enumerate(self.planes or [alpha], start=1):
            positions = np.maximum(positions, (coverage > largest) * np.uint8(position))
            largest = np.maximum(largest, coverage)
        return cv2.LUT(positions, lookup)

    def _get_mask(self, position: int) -> np.ndarray:
        if self.layout.format is PlaneFormat.INDEX:
            return self.planes[0] == position + 1
        if self.layout.format is PlaneFormat.BITS:
            return self.planes[position // 8] & (1 << position % 8) > 0
        return (self.planes[position] if self.planes else cv2.extractChannel(self.rgba, 3)) > 127


def resize_plane(pixels: np.ndarray, width: int, height: int, is_packed: bool) -> np.ndarray:
    if is_packed:
        # INTER_NEAREST would shift the result by half a pixel.
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return resize_image(pixels, width, height)
