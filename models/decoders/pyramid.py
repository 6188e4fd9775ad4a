"""The geometry of a feature pyramid. Octave `n` is the resolution with a stride of 2**n."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from ..backbone import FeatureInfo


def compute_octaves(levels: Sequence[FeatureInfo]) -> list[int]:
    """Return each level's octave. Levels have the same octave only if they have the same stride."""
    octaves = {}
    octave = -1
    for stride in sorted({level.stride for level in levels}):
        # The sides of small maps are rounded up, which understates their strides.
        octave = max(round(math.log2(stride)), octave + 1)
        octaves[stride] = octave
    return [octaves[level.stride] for level in levels]


def resize_map(feature_map: Tensor, side: int) -> Tensor:
    """Resample [B, C, H, W] bilinearly to [B, C, side, side], in its own dtype."""
    if feature_map.shape[-2:] == (side, side):
        return feature_map
    return functional.interpolate(feature_map, (side, side), mode="bilinear").to(feature_map.dtype)


def build_convolution(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    """Return a convolution that keeps the resolution, with BatchNorm and ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
