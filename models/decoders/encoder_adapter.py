"""The conversion of any backbone's levels to the maps of a segmentation-models-pytorch encoder."""

import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from ..backbone import FeatureInfo
from .pyramid import build_convolution, compute_octaves, resize_map

_LAST_OCTAVE = 5
_FIRST_REQUIRED_OCTAVE = 2
_PROJECTED_CHANNELS_PER_STRIDE = 16


class EncoderAdapter(nn.Module):
    """Returns six maps with strides of 1 to 32, whose sides halve exactly.

    The maps outside `octaves` have no channels, which is how SMP marks a missing level. Strides
    are limited to `output_stride`. For a ResNet at a multiple of 32 pixels, nothing is resampled.
    """

    def __init__(
        self, feature_info: Sequence[FeatureInfo], octaves: Collection[int], output_stride: int
    ) -> None:
        super().__init__()
        self._output_stride = output_stride
        self._level_indices: dict[int, int] = {}
        self.projections = nn.ModuleDict()
        self.channels = [0] * (_LAST_OCTAVE + 1)
        levels = feature_info[1:] or feature_info  # without the image
        level_octaves = compute_octaves(levels)
        for octave in octaves:
            index = _select_level(level_octaves, octave)
            is_upsampled = level_octaves[index] > octave and octave != _LAST_OCTAVE
            if is_upsampled and octave < _FIRST_REQUIRED_OCTAVE:
                continue
            self._level_indices[octave] = index - len(levels)
            channels = levels[index].channels
            if is_upsampled:  # a ViT's full width would be too costly at a fine resolution
                self.channels[octave] = _PROJECTED_CHANNELS_PER_STRIDE * 2**octave
                self.projections[str(octave)] = build_convolution(
                    channels, self.channels[octave], 1
                )
            else:
                self.channels[octave] = channels

    def forward(self, features: Sequence[Tensor], image_size: int) -> list[Tensor]:
        padded_size = math.ceil(image_size / 2**_LAST_OCTAVE) * 2**_LAST_OCTAVE
        maps = []
        for octave in range(_LAST_OCTAVE + 1):
            side = padded_size // min(2**octave, self._output_stride)
            if octave not in self._level_indices:
                shape = (len(features[-1]), 0, side, side)
                maps.append(features[-1].new_empty(shape))
                continue
            level = features[self._level_indices[octave]]
            if str(octave) in self.projections:
                level = self.projections[str(octave)](level)
            maps.append(resize_map(level, side).contiguous(memory_format=torch.channels_last))
        return maps


def _select_level(level_octaves: Sequence[int], octave: int) -> int:
    """Return the index of the level that is resampled to `octave`."""
    last_index = len(level_octaves) - 1
    if octave == _LAST_OCTAVE or len(set(level_octaves)) == 1:
        # In a plain ViT, each finer octave takes an earlier level.
        return max(last_index - (_LAST_OCTAVE - octave), 0)
    return min(range(last_index + 1), key=lambda index: abs(level_octaves[index] - octave))
