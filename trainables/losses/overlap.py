"""Soft Dice and Tversky losses of each image, averaged over the classes but the background."""

import torch
from torch import Tensor

from .reduction import average_per_sample

_SMOOTHING = 1
_PIXEL_DIMENSIONS = (-2, -1)


def compute_dice_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return one minus each image's smoothed Dice coefficient."""
    probabilities, masks = _convert_to_planes(logits, masks)
    intersection = (probabilities * masks).sum(_PIXEL_DIMENSIONS)
    total_area = (probabilities + masks).sum(_PIXEL_DIMENSIONS)
    return average_per_sample(1 - (2 * intersection + _SMOOTHING) / (total_area + _SMOOTHING))


def compute_tversky_loss(logits: Tensor, masks: Tensor, tversky_beta: float) -> Tensor:
    """Return one minus each image's smoothed Tversky index. At 0.5 it is the Dice loss.

    False negatives have the weight `tversky_beta`, and false positives `1 - tversky_beta`.
    """
    probabilities, masks = _convert_to_planes(logits, masks)
    intersection = (probabilities * masks).sum(_PIXEL_DIMENSIONS)
    # Equal to TP + (1 - beta) FP + beta FN, as the two weights add up to 1.
    weighted_area = probabilities.sum(_PIXEL_DIMENSIONS).lerp(
        masks.sum(_PIXEL_DIMENSIONS), tversky_beta
    )
    indices = (2 * intersection + _SMOOTHING) / (2 * weighted_area + _SMOOTHING)
    return average_per_sample(1 - indices)


def _convert_to_planes(logits: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return float32 probabilities and true masks of one shape, without the background."""
    if masks.dtype == torch.bool:
        return logits.float().sigmoid(), masks.float()
    class_indices = torch.arange(1, logits.shape[1], device=masks.device)
    planes = masks[:, None] == class_indices[:, None, None]
    return logits.float().softmax(1)[:, 1:], planes.float()
