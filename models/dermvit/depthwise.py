"""The depthwise convolution that DermViT's attention layers and blocks share."""

from torch import Tensor, nn


class DepthwiseConv2d(nn.Conv2d):
    """Maps [B, H, W, C], which is already channels-last memory, to the same shape."""

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.contiguous().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
