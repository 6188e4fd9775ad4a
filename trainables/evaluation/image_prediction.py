"""`Prediction`: what an arm's models give for one new image."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ...data.schema import MaskCoding
from ..tasks.segmentation import SEGMENTATION


@dataclass(frozen=True)
class Prediction:
    path: Path
    size: tuple[int, int]
    """The upright image's width and height."""
    frame: int | None = None
    """The slice's index, if `path` is a volume."""
    probabilities: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each classification task, by class or finding."""
    soft_masks: dict[str, np.ndarray] = field(default_factory=dict)
    """For each segmentation task, probabilities at the model's size.

    They are [S, S] for one class, and otherwise [classes, S, S], with a further first channel for
    the background if the classes exclude each other.
    """
    mask_codings: dict[str, MaskCoding] = field(default_factory=dict)
    """For each segmentation task, the classes of its masks."""
    values: dict[str, float] = field(default_factory=dict)
    """For each task with a scalar target."""

    def mask(self, task: str = SEGMENTATION.name) -> np.ndarray:
        """Return the bool mask of `task` at the size of the upright image.

        It is [H, W] for one class, and [classes, H, W] for several.
        """
        soft_mask = self.soft_masks[task]
        masks = list(resize_soft_mask(soft_mask, self.size, self.mask_codings.get(task)))
        return masks[0] if soft_mask.ndim == 2 else np.array(masks)


def resize_soft_mask(
    soft_mask: np.ndarray, size: tuple[int, int], coding: MaskCoding | None
) -> Iterator[np.ndarray]:
    """Yield each class's [H, W] bool mask, decided after the probabilities are resized to `size`.

    It holds two channels of a large image in memory, rather than all.
    """
    channels = (cv2.resize(each, size) for each in soft_mask.reshape(-1, *soft_mask.shape[-2:]))
    if coding is None or not coding.is_exclusive:
        yield from (channel > 0.5 for channel in channels)
        return
    maxima = next(channels)
    class_indices = np.zeros(maxima.shape, np.int16)
    for index, channel in enumerate(channels, 1):
        class_indices[channel > maxima] = index
        np.maximum(maxima, channel, out=maxima)
    yield from (class_indices == index for index in range(1, len(soft_mask)))
