"""3x3 convolutions of small channels-last maps as one matrix product.

torch's CPU kernels reorder the weights in every pass, which on a small map costs more than the
arithmetic.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_IM2COL_OUTPUT_PIXELS = 4 * 4
_MAX_COL2IM_INPUT_PIXELS = 7 * 7


class Im2ColConv2d(nn.Conv2d):
    """Gathers each output pixel's 3x3 window, and multiplies it by the weight matrix."""

    def forward(self, input: Tensor) -> Tensor:
        height, width = input.shape[-2:]
        if height * width > _MAX_IM2COL_OUTPUT_PIXELS * self.stride[0] * self.stride[1]:
            return super().forward(input)
        indices = compute_window_indices(height + 2, width + 2, 3, self.stride)
        padded = functional.pad(input.movedim(1, -1), (0, 0, 1, 1, 1, 1)).flatten(1, 2)
        patches = padded.index_select(1, indices.flatten()).view(len(input), *indices.shape[:2], -1)
        return functional.linear(patches, _flatten_weight(self.weight), self.bias).movedim(-1, 1)


class Col2ImConvTranspose2d(nn.ConvTranspose2d):
    """Multiplies each input pixel by the weight matrix, and adds the result to its 3x3 window."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        batch_size, _, height, width = input.shape
        if height * width > _MAX_COL2IM_INPUT_PIXELS or output_size:
            return super().forward(input, output_size)
        padded_shape = (2 * height + 1, 2 * width + 1)
        indices = compute_window_indices(*padded_shape, 3, self.stride).flatten()
        patches = input.movedim(1, -1) @ _flatten_weight(self.weight)
        patches = patches.view(batch_size, -1, self.out_channels)
        padded = patches.new_zeros(batch_size, padded_shape[0] * padded_shape[1], self.out_channels)
        padded = padded.index_add(1, indices, patches).unflatten(1, padded_shape)
        return finalize_output(padded[:, 1:, 1:], self.bias)


def compute_window_indices(height: int, width: int, size: int, stride: tuple[int, ...]) -> Tensor:
    """Return the [rows, columns, size, size] flat pixel indices of a map's sliding windows."""
    indices = torch.arange(height * width).view(height, width)
    return indices.unfold(0, size, stride[0]).unfold(1, size, stride[1])


def finalize_output(output: Tensor, bias: Tensor | None) -> Tensor:
    """Add `bias` to a [B, H, W, C] `output`, and return it as channels-last [B, C, H, W]."""
    if bias is not None:
        output = output + bias
    return output.contiguous().movedim(-1, 1)


def _flatten_weight(weight: Tensor) -> Tensor:
    """Return the weight as a matrix, which is a view if the weight is channels-last."""
    return weight.movedim(1, -1).flatten(1)
