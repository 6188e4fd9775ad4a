"""Equivalent forms of DermViT's layers for a GPU, which `use_fused_kernels` selects."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels.fusion import is_unmodified, register_fused_class
from ..kernels.routed_attention import compute_routed_attention
from .attention import HEAD_CHANNELS, PYRAMID_SIZES, HierarchicalAttention, PyramidAttention
from .blocks import FeatureGate
from .depthwise import DepthwiseConv2d
from .regions import compute_region_shape, sum_regions

_MAX_FLASH_HEAD_CHANNELS = 256
# The fast kernels of cuBLAS and cuDNN need rows that are multiples of 16 bytes.
_CHANNEL_ALIGNMENT = 8


class FusedHierarchicalAttention(HierarchicalAttention):
    """Reads the routed regions directly from the projections."""

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        query, key, value = self.query(x), self.key(x), self.value(x)
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            token_counts = sum_regions(torch.ones(1, height, width, 1, device=x.device))[0]
            query_sums = sum_regions(query)[:, None]
            routes = self._route_regions(query_sums, sum_regions(key)[:, None], token_counts)
        region_shape = compute_region_shape(height, width)
        attended = compute_routed_attention(query, key, value, routes, region_shape, HEAD_CHANNELS)
        return self.out(attended + self.local(value))


class FusedPyramidAttention(PyramidAttention):
    """Pools by one matrix product, as the gradient of adaptive pooling needs atomic additions."""

    def _pool_pyramid(self, x: Tensor) -> Tensor:
        sizes = torch.cat([torch.full((size**2,), size, device=x.device) for size in PYRAMID_SIZES])
        cells = torch.cat([torch.arange(size**2, device=x.device) for size in PYRAMID_SIZES])
        row_weights = _compute_bin_weights(cells // sizes, sizes, x.shape[1])
        column_weights = _compute_bin_weights(cells % sizes, sizes, x.shape[2])
        weights = (row_weights[:, :, None] * column_weights[:, None]).flatten(1)
        return weights.to(x.dtype) @ x.flatten(1, 2)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        channel_count = query.shape[-1]
        if channel_count <= _MAX_FLASH_HEAD_CHANNELS:
            return super()._attend(query, key, value)
        # Flash attention does not support such a head, and the map is small at this depth.
        return (query * channel_count**-0.5 @ key.mT).softmax(-1) @ value


class FusedFeatureGate(FeatureGate):
    """Aligns the hidden width, by padding the weights with zeros."""

    def forward(self, x: Tensor) -> Tensor:
        padding = -self.decide.in_features % _CHANNEL_ALIGNMENT
        features, gate = functional.linear(x, *_pad_outputs(self.observe, 2, padding)).chunk(2, -1)
        weight, bias = _pad_outputs(self.inspect, 1, padding)
        feature_map = features.contiguous().permute(0, 3, 1, 2)
        inspected = functional.conv2d(
            feature_map, weight, bias, padding=self.inspect.padding, groups=len(weight)
        )
        hidden = inspected.permute(0, 2, 3, 1).relu() * gate
        decide_weight = functional.pad(self.decide.weight, (0, padding))
        return functional.linear(hidden, decide_weight, self.decide.bias)


def _compute_bin_weights(indices: Tensor, bin_counts: Tensor, length: int) -> Tensor:
    """Return the [bins, length] weights of adaptive average pooling along one side."""
    positions = torch.arange(length, device=indices.device)
    starts = indices * length // bin_counts
    ends = ((indices + 1) * length + bin_counts - 1) // bin_counts
    is_inside = (positions >= starts[:, None]) & (positions < ends[:, None])
    return is_inside / (ends - starts)[:, None]


def _pad_outputs(layer: nn.Module, chunk_count: int, padding: int) -> list[Tensor]:
    """Return the weight and bias of `layer`, with `padding` zero outputs after each chunk."""
    padded = []
    for parameter in layer.parameters():
        chunks = parameter.unflatten(0, (chunk_count, -1))
        widths = (0, 0) * (parameter.ndim - 1) + (0, padding)
        padded.append(functional.pad(chunks, widths).flatten(0, 1))
    return padded


def _should_pad_gate(gate: FeatureGate) -> bool:
    return (
        is_unmodified(gate.observe, nn.Linear)
        and is_unmodified(gate.inspect, DepthwiseConv2d)
        and is_unmodified(gate.decide, nn.Linear)
        and gate.decide.in_features % _CHANNEL_ALIGNMENT > 0
    )


register_fused_class(
    FusedHierarchicalAttention, lambda layer: layer.out.in_features % HEAD_CHANNELS == 0
)
register_fused_class(FusedPyramidAttention, lambda _: True)
register_fused_class(FusedFeatureGate, _should_pad_gate)
