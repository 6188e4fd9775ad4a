"""Overlap and surface distances of masks at the image's own resolution."""

import math
from dataclasses import replace
from typing import NamedTuple

from .base import PIXELS, Metric
from .overlap import create_mask_metric

NSD_TOLERANCE = 2
"""In pixels."""


class NativeScores(NamedTuple):
    """One pair of masks' scores. Each field is the name of a metric and of its output."""

    native_iou: float
    native_dice: float
    hd95: float
    nsd: float


def _create_metric(name: str, display_name: str) -> Metric:
    return replace(create_mask_metric(name, display_name), diagnostic_output=name)


NATIVE_IOU = _create_metric("native_iou", "full-resolution IoU")
NATIVE_DICE = _create_metric("native_dice", "full-resolution Dice")
HD95 = replace(
    _create_metric("hd95", "HD95"), higher_is_better=False, unit=PIXELS, bounds=(0, math.inf)
)
NSD = _create_metric("nsd", "NSD")
