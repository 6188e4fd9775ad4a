"""A U-Net decoder (Ronneberger et al., 2015) for any feature pyramid and image size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..backbone import FeatureInfo
from ..heads import Head
from .pyramid import build_convolution, compute_octaves, resize_map

_FINEST_WIDTH = 32
_MAX_WIDTH = 256


class UNetDecoder(Head):
    """Doubles the last map's resolution block by block, with the finer levels as skip connections.

    The last block runs at half the image's resolution, which takes a quarter of the memory
    traffic. It still resolves single pixels: the image's 2x2 patches are one of its skip
    connections, and each of its cells predicts 2x2 logits (Shi et al., 2016).
    """

    needs_all_levels = True

    def __init__(self, feature_info: Sequence[FeatureInfo], channel_count: int) -> None:
        super().__init__()
        image_info, *levels = feature_info
        *skip_octaves, last_octave = _spread_octaves(compute_octaves(levels))
        # The image's patches are the first skip connection.
        self._skip_octaves = [1, *skip_octaves]
        skip_channels = [4 * image_info.channels, *(level.channels for level in levels[:-1])]
        self._block_octaves = range(max(last_octave - 1, 1), 0, -1)

        # Narrow projections make the cost independent of the backbone's width. Their BatchNorm
        # also standardises a transformer's residual stream.
        self.skips = nn.ModuleList(
            build_convolution(channels, _get_width(octave) // 2, 1)
            for channels, octave in zip(skip_channels, self._skip_octaves, strict=True)
        )
        in_channels = _get_width(last_octave)
        self.bottleneck = build_convolution(levels[-1].channels, in_channels, 1)
        self.blocks = nn.ModuleList()
        for octave in self._block_octaves:
            width = _get_width(octave)
            in_channels += self._skip_octaves.count(octave) * width // 2
            self.blocks.append(
                build_convolution(in_channels, width, 3) + build_convolution(width, width, 3)
            )
            in_channels = width
        self.output = _build_subpixel_convolution(in_channels, channel_count)

    def forward(self, features: Sequence[Tensor], image_size: int) -> Tensor:
        image, *levels, last_map = features
        skip_maps = [_split_into_patches(image), *levels]
        x = self.bottleneck(last_map)
        for block, octave in zip(self.blocks, self._block_octaves, strict=True):
            side = math.ceil(image_size / 2**octave)
            inputs = [_upsample_map(x, side)]
            for index, skip_octave in enumerate(self._skip_octaves):
                if skip_octave == octave:
                    inputs.append(resize_map(self.skips[index](skip_maps[index]), side))
            x = block(torch.cat(inputs, 1))
        logits = functional.pixel_shuffle(self.output(x).contiguous(), 2)
        return logits[..., :image_size, :image_size].float()


def _spread_octaves(octaves: Sequence[int]) -> list[int]:
    """Move levels of one resolution, such as a plain ViT's, to ever finer octaves, down to 1."""
    spread_octaves = [octaves[-1]]
    for octave in reversed(octaves[:-1]):
        spread_octaves.insert(0, min(octave, spread_octaves[0] - 1))
    return [max(octave, 1) for octave in spread_octaves]


def _get_width(octave: int) -> int:
    return min(_FINEST_WIDTH * 2 ** (octave - 1), _MAX_WIDTH)


def _build_subpixel_convolution(in_channels: int, channel_count: int) -> nn.Conv2d:
    """A cell's four logits start equal, which avoids a checkerboard (Aitken et al., 2017)."""
    convolution = nn.Conv2d(in_channels, 4 * channel_count, 3, padding=1)
    with torch.no_grad():
        for parameter in convolution.parameters():
            parameter.copy_(parameter[::4].repeat_interleave(4, 0))
    return convolution


def _split_into_patches(image: Tensor) -> Tensor:
    """Return the 2x2 patches of [B, 3, S, S] as a channels-last map with 12 channels."""
    if image.shape[-1] % 2:
        image = functional.pad(image, (0, 1, 0, 1), mode="replicate")
    return functional.pixel_unshuffle(image, 2).contiguous(memory_format=torch.channels_last)


def _upsample_map(feature_map: Tensor, side: int) -> Tensor:
    # On a GPU, autocast would convert the map to fp32 only to copy its values.
    with torch.autocast(feature_map.device.type, enabled=False):
        upsampled = functional.interpolate(feature_map, (side, side), mode="nearest-exact")
    return upsampled.contiguous(memory_format=torch.channels_last)
