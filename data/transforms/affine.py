"""The papers' augmentation presets.

All their steps are geometric, so they are composed into one warp of image and mask. That
resamples once, and reads real pixels where a chain of steps would mirror its own crop.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from ..decoding.images import CROP_MARGIN
from ..decoding.sample_pixels import SamplePixels


class View(NamedTuple):
    """A rotated rectangle of the source image. Pairs are x and y."""

    offset: tuple[float, float]
    """From the image's centre, in source pixels."""
    steps: tuple[float, float]
    """Source pixels per output pixel. A negative step flips."""
    angle: float


@dataclass(frozen=True)
class AffineAugmentation:
    """An `Augmentation` that samples one random view."""

    draw_view: Callable[[int, int, int, Random], View]
    """Takes the source's height and width, and `size`."""
    size: int

    def __call__(self, pixels: SamplePixels, seed: int) -> SamplePixels:
        height, width = pixels.rgba.shape[:2]
        matrix = np.array(self.compute_matrix(height, width, seed))

        def warp_array(array: np.ndarray, is_packed: bool) -> np.ndarray:
            return cv2.warpAffine(
                array.copy(),  # a rotated read of the memory map has poor cache locality
                matrix,
                (self.size, self.size),
                flags=(cv2.INTER_NEAREST if is_packed else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP,
                # Black corners would appear in training and never in evaluation.
                borderMode=cv2.BORDER_REFLECT_101,
            )

        return pixels.resample(warp_array)

    def compute_matrix(self, height: int, width: int, seed: int) -> list[tuple[float, ...]]:
        """Return the 2 x 3 matrix from an output pixel's (x, y, 1) to the source's (x, y)."""
        (x, y), (x_step, y_step), angle = self.draw_view(height, width, self.size, Random(seed))
        cos, sin, center = math.cos(angle), math.sin(angle), (self.size - 1) / 2
        return [
            (x_step * cos, x_step * -sin, (width - 1) / 2 + x - x_step * (cos - sin) * center),
            (y_step * sin, y_step * cos, (height - 1) / 2 + y - y_step * (sin + cos) * center),
        ]


def _draw_sst_view(height: int, width: int, size: int, random: Random) -> View:
    """Resize the short side to 1 to 1.25 x size, crop, flip, shift by up to a tenth, rotate."""
    step = min(height, width) / (size * random.uniform(1, CROP_MARGIN))
    x = random.uniform(-0.5, 0.5) * (width - size * step)
    y = random.uniform(-0.5, 0.5) * (height - size * step)
    flip = random.choice((1, -1))
    if random.random() < 0.5:
        x += random.uniform(-0.1, 0.1) * size * step
        y += random.uniform(-0.1, 0.1) * size * step
    angle = random.uniform(-math.pi, math.pi) if random.random() < 0.99 else 0
    return View((x, y), (flip * step, step), angle)


def _draw_dermvit_view(height: int, width: int, size: int, random: Random) -> View:
    """Resize the whole frame to a square, flip either way, rotate."""
    x_step = random.choice((1, -1)) * width / size
    y_step = random.choice((1, -1)) * height / size
    return View((0, 0), (x_step, y_step), random.uniform(-math.pi, math.pi))


PRESETS = {"sst": _draw_sst_view, "dermvit": _draw_dermvit_view}
