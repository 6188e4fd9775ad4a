"""The segmentation decoder of the SST paper."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from ..backbone import FeatureInfo
from ..heads import Head
from .pyramid import resize_map

_CHANNELS = (512, 256, 128, 64, 32)


class SSTDecoder(Head):
    """Upsamples the last feature map with five transposed convolutions."""

    def __init__(self, feature_info: Sequence[FeatureInfo], channel_count: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise((feature_info[-1].channels, *_CHANNELS)):
            # BatchNorm would cancel a bias.
            convolution = nn.ConvTranspose2d(
                in_channels, out_channels, 3, stride=2, padding=1, output_padding=1, bias=False
            )
            layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(_CHANNELS[-1], channel_count, 1))

    def forward(self, features: Sequence[Tensor], image_size: int) -> Tensor:
        return resize_map(self.layers(features[-1]).float(), image_size)
