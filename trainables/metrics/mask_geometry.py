"""The `NativeScores` of one pair of masks. Borders and distances are defined as in MONAI."""

import math

import cv2
import numpy as np
from scipy.spatial import KDTree

from ...data.native_masks import CroppedMask
from .native import NSD_TOLERANCE, NativeScores

_FOUR_NEIGHBORS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def compare_masks(
    predicted: CroppedMask, true: CroppedMask, image_size: tuple[int, int]
) -> NativeScores:
    """Return the best scores if both masks are empty, and the worst if only one is."""
    if not predicted.pixels.size and not true.pixels.size:
        return NativeScores(native_iou=1, native_dice=1, hd95=0, nsd=1)
    if not predicted.pixels.size or not true.pixels.size:
        return NativeScores(native_iou=0, native_dice=0, hd95=math.hypot(*image_size), nsd=0)
    intersection = np.count_nonzero(_crop_to_box(predicted, true) & _crop_to_box(true, predicted))
    total_area = np.count_nonzero(predicted.pixels) + np.count_nonzero(true.pixels)
    predicted_border, true_border = _find_border(predicted), _find_border(true)
    distances = [
        _measure_distances(predicted_border, true_border),
        _measure_distances(true_border, predicted_border),
    ]
    return NativeScores(
        native_iou=float(intersection / (total_area - intersection)),
        native_dice=float(2 * intersection / total_area),
        hd95=max(float(np.percentile(each, 95)) for each in distances),
        nsd=float(np.mean(np.concatenate(distances) <= NSD_TOLERANCE)),
    )


def _crop_to_box(mask: CroppedMask, other: CroppedMask) -> np.ndarray:
    """Return the pixels of `mask` inside the bounding box of `other`."""
    top, left = other.top - mask.top, other.left - mask.left
    height, width = other.pixels.shape
    return mask.pixels[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]


def _find_border(mask: CroppedMask) -> np.ndarray:
    """Return [points, 2]: x and y of the pixels with a side on the background or the edge."""
    interior = cv2.erode(
        mask.pixels, _FOUR_NEIGHBORS, borderType=cv2.BORDER_CONSTANT, borderValue=0
    )
    points = cv2.findNonZero(mask.pixels - interior).reshape(-1, 2)
    return points + np.array([mask.left, mask.top], float)


def _measure_distances(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the distance from each of `points` to the nearest of `targets`.

    The cost grows with the borders' length, and that of a distance transform with the area.
    """
    tree = KDTree(targets, leafsize=24, balanced_tree=False)
    return np.asarray(tree.query(points)[0])
