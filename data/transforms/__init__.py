"""Training augmentation: the papers' presets, or a list of albumentations transforms."""

from collections.abc import Callable
from dataclasses import dataclass

from ..decoding.sample_pixels import SamplePixels
from .affine import PRESETS, AffineAugmentation
from .types import TransformList

Augmentation = Callable[[SamplePixels, int], SamplePixels]
"""Maps a cached sample and a seed to a square one; the mask moves with the image.

The result depends on the seed alone, on any thread and in any order of calls.
"""


@dataclass(frozen=True)
class ResizeAugmentation:
    """The preset `none`: the whole frame as a square, whatever the seed."""

    size: int

    def __call__(self, pixels: SamplePixels, seed: int) -> SamplePixels:
        return pixels.resize(self.size, self.size)


def make_augmentation(transforms: str | TransformList, size: int) -> Augmentation:
    """Build a preset by its name, or a pipeline from a spec's list."""
    if not isinstance(transforms, str):
        from .albumentations import AlbumentationsPipeline

        return AlbumentationsPipeline(transforms, size)
    if transforms == "none":
        return ResizeAugmentation(size)
    return AffineAugmentation(PRESETS[transforms], size)
