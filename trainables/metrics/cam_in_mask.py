"""The share of the true class's Grad-CAM that lies inside the true mask."""

from typing import TYPE_CHECKING

from ...data.dataset_split import DatasetSplit
from ...data.targets import TargetType
from .base import Metric, compute_sample_mean

if TYPE_CHECKING:
    from torch import Tensor

CAM_OUTPUT = "cam_in_mask"
"""[N], NaN for a sample without a label or with an empty mask."""


def compute_share_in_mask(cams: "Tensor", masks: "Tensor") -> "Tensor":
    """Return the [B] shares of [B, H, W] maps in any class of `masks`, NaN for an empty mask."""
    from torch.nn import functional

    masks = masks.any(1) if masks.ndim == 4 else masks.bool()
    # A map of zeros counts as uniform, which scores the mask's share of the image.
    cams = functional.interpolate(cams[:, None], masks.shape[1:], mode="bilinear")[:, 0] + 1e-20
    shares = (cams * masks).sum((1, 2)) / cams.sum((1, 2))
    return shares.where(masks.any((1, 2)), float("nan"))


def _describe_undefined(split: DatasetSplit, _target: str) -> str | None:
    if any(sample.label and sample.mask_classes for sample in split.samples):
        return None
    return "has no labelled image with a mask that is not empty"


CAM_IN_MASK = Metric(
    lambda outputs, weights: compute_sample_mean(outputs.arrays[CAM_OUTPUT], weights),
    "Grad-CAM in the mask",
    (TargetType.CLASS_LABEL,),
    diagnostic_output=CAM_OUTPUT,
    is_explanatory=True,
    describe_undefined=_describe_undefined,
)
