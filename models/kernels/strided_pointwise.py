"""Strided 1x1 convolutions of a few channels, as in the stems of FastViT and MobileOne.

With AVX2 and a channels-last input of fewer than 8 channels, the backward pass of torch's kernel
writes out of bounds and crashes the process.
"""

from torch import Tensor, nn
from torch.nn import functional

_AVX2_VECTOR_LENGTH = 8


class StridedPointwiseConv2d(nn.Conv2d):
    """Selects the pixels first, so that the convolution has no stride."""

    def forward(self, input: Tensor) -> Tensor:
        pixels = input[..., :: self.stride[0], :: self.stride[1]]
        return functional.conv2d(pixels, self.weight, self.bias)


def is_narrow_strided_pointwise(layer: nn.Conv2d) -> bool:
    return (
        layer.kernel_size == (1, 1)
        and layer.stride != (1, 1)
        and layer.padding == (0, 0)
        and layer.groups == 1
        and layer.in_channels < _AVX2_VECTOR_LENGTH
    )
