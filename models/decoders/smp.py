"""The decoders of segmentation-models-pytorch (SMP), with the defaults of its models.

SMP's models build their own encoders, so only their decoders are used. This module is imported
only when a spec names one of them.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from segmentation_models_pytorch.base import SegmentationHead
from segmentation_models_pytorch.base.initialization import initialize_decoder, initialize_head
from segmentation_models_pytorch.decoders.deeplabv3.decoder import (
    DeepLabV3Decoder,
    DeepLabV3PlusDecoder,
)
from segmentation_models_pytorch.decoders.dpt.decoder import DPTDecoder, DPTSegmentationHead
from segmentation_models_pytorch.decoders.fpn.decoder import FPNDecoder
from segmentation_models_pytorch.decoders.linknet.decoder import LinknetDecoder
from segmentation_models_pytorch.decoders.manet.decoder import MAnetDecoder
from segmentation_models_pytorch.decoders.pan.decoder import PANDecoder
from segmentation_models_pytorch.decoders.pspnet.decoder import PSPDecoder
from segmentation_models_pytorch.decoders.segformer.decoder import SegformerDecoder
from segmentation_models_pytorch.decoders.unetplusplus.decoder import UnetPlusPlusDecoder
from segmentation_models_pytorch.decoders.upernet.decoder import UPerNetDecoder
from torch import Tensor, nn

from ..backbone import FeatureInfo
from ..heads import Head
from .encoder_adapter import EncoderAdapter
from .pyramid import resize_map

_UNET_WIDTHS = [256, 128, 64, 32, 16]
_ATROUS_RATES = (12, 24, 36)


class SMPDecoder(Head):
    """An SMP decoder and its segmentation head, on the maps that SMP's encoders would return."""

    needs_all_levels = True
    octaves: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)
    """Those of the encoder's six maps that the decoder reads."""
    output_stride: ClassVar[int] = 32
    """The stride to which SMP dilates the encoder. The last map is upsampled to it instead."""
    keeps_torch_initialization: ClassVar[bool] = False

    def __init__(self, feature_info: Sequence[FeatureInfo], channel_count: int) -> None:
        super().__init__()
        self.adapter = EncoderAdapter(feature_info, self.octaves, self.output_stride)
        self.decoder, self.output = self._build_modules(self.adapter.channels, channel_count)
        if not self.keeps_torch_initialization:
            initialize_decoder(self.decoder)
            initialize_head(self.output)

    def forward(self, features: Sequence[Tensor], image_size: int) -> Tensor:
        decoded = self._decode_maps(self.adapter(features, image_size))
        return resize_map(self.output(decoded).float(), image_size)

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        """Return the decoder for maps with `channels`, and the head that follows it."""
        raise NotImplementedError

    def _decode_maps(self, maps: list[Tensor]) -> Tensor:
        return self.decoder(maps)


class DeepLabV3(SMPDecoder):
    needs_all_levels = False
    octaves = (5,)
    output_stride = 8
    keeps_torch_initialization = True

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        decoder = DeepLabV3Decoder(
            channels[-1], 256, _ATROUS_RATES, aspp_separable=False, aspp_dropout=0.5
        )
        return decoder, SegmentationHead(256, channel_count, kernel_size=1)


class DeepLabV3Plus(SMPDecoder):
    octaves = (2, 5)
    output_stride = 16
    keeps_torch_initialization = True

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        decoder = DeepLabV3PlusDecoder(
            channels,
            encoder_depth=5,
            out_channels=256,
            atrous_rates=_ATROUS_RATES,
            output_stride=16,
            aspp_separable=True,
            aspp_dropout=0.5,
        )
        return decoder, SegmentationHead(256, channel_count, kernel_size=1)


class DPT(SMPDecoder):
    """The adapter has resampled the levels already, and they have no class token to read out."""

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        strides = [2**octave for octave in self.octaves]
        decoder = DPTDecoder(channels[2:], strides, readout="ignore")
        return decoder, DPTSegmentationHead(256, channel_count)

    def _decode_maps(self, maps: list[Tensor]) -> Tensor:
        return self.decoder(maps[2:], [None] * len(self.octaves))


class FPN(SMPDecoder):
    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        return FPNDecoder(channels), SegmentationHead(128, channel_count, kernel_size=1)


class LinkNet(SMPDecoder):
    octaves = (1, 2, 3, 4, 5)

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        return LinknetDecoder(channels), SegmentationHead(32, channel_count, kernel_size=1)


class MANet(SMPDecoder):
    octaves = (1, 2, 3, 4, 5)

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        decoder = MAnetDecoder(channels, _UNET_WIDTHS)
        return decoder, SegmentationHead(_UNET_WIDTHS[-1], channel_count)


class PAN(SMPDecoder):
    output_stride = 16

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        decoder = PANDecoder(channels, encoder_depth=5, decoder_channels=32)
        return decoder, SegmentationHead(32, channel_count)


class PSPNet(SMPDecoder):
    """Reads the last map, as in the paper. SMP's default would leave two levels untrained."""

    needs_all_levels = False
    octaves = (5,)
    output_stride = 8

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        return PSPDecoder(channels), SegmentationHead(512, channel_count)


class SegFormer(SMPDecoder):
    octaves = (1, 2, 3, 4, 5)

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        return SegformerDecoder(channels), SegmentationHead(256, channel_count, kernel_size=1)


class UNetPlusPlus(SMPDecoder):
    octaves = (1, 2, 3, 4, 5)

    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        decoder = UnetPlusPlusDecoder(channels, _UNET_WIDTHS)
        return decoder, SegmentationHead(_UNET_WIDTHS[-1], channel_count)


class UPerNet(SMPDecoder):
    def _build_modules(self, channels: list[int], channel_count: int) -> tuple[Any, nn.Module]:
        return UPerNetDecoder(channels), SegmentationHead(256, channel_count, kernel_size=1)
