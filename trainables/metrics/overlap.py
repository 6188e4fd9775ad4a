"""IoU and Dice of each image and class. An empty prediction of an empty mask scores 1."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ...data.dataset_split import DatasetSplit
from ...data.targets import TargetType
from .base import PER_CLASS_SUFFIX, Metric, SampleOutputs, compute_sample_mean

if TYPE_CHECKING:
    from torch import Tensor

PRESENT_OUTPUT = f"present{PER_CLASS_SUFFIX}"
"""[N, classes]: 1 where the true mask has the class."""


def compute_iou(predicted: "Tensor", true: "Tensor") -> "Tensor":
    """Return [B, classes] scores of [B, classes, S, S] bool masks."""
    intersection = _count_pixels(predicted & true)
    union = _count_pixels(predicted | true)
    return (intersection / union).where(union > 0, 1.0)


def compute_dice(predicted: "Tensor", true: "Tensor") -> "Tensor":
    """Return [B, classes] scores of [B, classes, S, S] bool masks."""
    intersection = _count_pixels(predicted & true)
    total_area = _count_pixels(predicted) + _count_pixels(true)
    return (2 * intersection / total_area).where(total_area > 0, 1.0)


def _compute_nonempty_dice(predicted: "Tensor", true: "Tensor") -> "Tensor":
    return compute_dice(predicted, true).where(true.any((2, 3)), float("nan"))


def _describe_empty_masks(split: DatasetSplit, target: str) -> str | None:
    return None if any(sample.mask_classes for sample in split.samples) else "has only empty masks"


def _count_pixels(masks: "Tensor") -> "Tensor":
    import torch

    # A sum first copies its input into the result's type, which by default is int64.
    return masks.sum((2, 3), dtype=torch.int32)


def create_mask_metric(
    name: str,
    display_name: str,
    compute_per_sample: "Callable[[Tensor, Tensor], Tensor] | None" = None,
) -> Metric:
    """Return the mean over images, and that of each class, of the scores stored under `name`."""

    def compute_means(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
        mean = compute_sample_mean(outputs.arrays[name], weights)
        if not outputs.classes:
            return mean
        class_means = compute_sample_mean(outputs.arrays[name + PER_CLASS_SUFFIX], weights)
        # Without a true mask of a class, predicting nothing would score 1.
        is_present = weights @ (outputs.arrays[PRESENT_OUTPUT] == 1) > 0
        return np.column_stack([mean, np.where(is_present, class_means, np.nan)])

    return Metric(
        compute_means,
        display_name,
        (TargetType.MASK,),
        compute_per_sample=compute_per_sample,
        is_per_class=True,
        includes_mean=True,
    )


IOU = create_mask_metric("iou", "IoU", compute_iou)
DICE = create_mask_metric("dice", "Dice", compute_dice)
DICE_NONEMPTY = replace(
    create_mask_metric("dice_nonempty", "Dice on non-empty masks", _compute_nonempty_dice),
    describe_undefined=_describe_empty_masks,
)
