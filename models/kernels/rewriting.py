"""Selection of the convolutions that run as matrix products on a CPU."""

import torch
from torch import nn

from .im2col import Col2ImConvTranspose2d, Im2ColConv2d
from .strided_pointwise import StridedPointwiseConv2d, is_narrow_strided_pointwise
from .winograd import WinogradConv2d

_MIN_CHANNELS = 64


def rewrite_for_cpu(model: nn.Module, is_auto_precision: bool, dtype: torch.dtype) -> None:
    """Replace the class of each wide 3x3 convolution of a channels-last `model`, in place.

    Parameters and checkpoint keys do not change. Winograd convolutions are used only with
    `is_auto_precision` and a `dtype` of fp32, because they round differently. A convolution on
    which torch's kernel would crash is replaced too.
    """
    is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    # Winograd trades multiplications for memory traffic, which is known to be faster with AVX2.
    use_winograd = is_auto_precision and dtype == torch.float32 and is_avx2
    for layer in model.modules():
        # Exact types: a subclass has its own `forward`.
        if type(layer) is nn.Conv2d and _is_supported(layer):
            is_winograd = use_winograd and layer.stride == (1, 1)
            layer.__class__ = WinogradConv2d if is_winograd else Im2ColConv2d
        elif type(layer) is nn.Conv2d and is_avx2 and is_narrow_strided_pointwise(layer):
            layer.__class__ = StridedPointwiseConv2d
        elif (
            type(layer) is nn.ConvTranspose2d and _is_supported(layer) and _is_2x_upsampling(layer)
        ):
            layer.__class__ = Col2ImConvTranspose2d


def _is_supported(layer: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    return (
        layer.kernel_size == (3, 3)
        and layer.padding == (1, 1)
        and layer.padding_mode == "zeros"
        and layer.dilation == (1, 1)
        and layer.groups == 1
        and min(layer.in_channels, layer.out_channels) >= _MIN_CHANNELS
    )


def _is_2x_upsampling(layer: nn.ConvTranspose2d) -> bool:
    return layer.stride == (2, 2) and layer.output_padding == (1, 1)
