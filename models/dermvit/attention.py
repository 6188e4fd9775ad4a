"""DermViT's three attention layers. Each maps [B, H, W, C] to the same shape."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels.attention import compute_attention
from .depthwise import DepthwiseConv2d
from .regions import merge_regions, partition_regions

HEAD_CHANNELS = 32
PYRAMID_SIZES = (1, 2, 4, 16)
_PYRAMID_TOKEN_COUNT = sum(size**2 for size in PYRAMID_SIZES)


class PyramidAttention(nn.Module):
    """Queries attend to keys and values that are pooled to four sizes (equations 9 and 10)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Linear(channels, channels, bias=False)
        self.key_value = nn.Linear(channels, 2 * channels, bias=False)
        self.out = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        # Projection and pooling commute, so training projects the smaller set of tokens.
        if self.training and x.shape[1] * x.shape[2] > _PYRAMID_TOKEN_COUNT:
            key_value = self.key_value(self._pool_pyramid(x))
        else:
            key_value = self._pool_pyramid(self.key_value(x))
        query = self.query(x).flatten(1, 2)[:, None]
        key, value = key_value[:, None].chunk(2, -1)
        return self.out(self._attend(query, key, value).reshape(x.shape))

    def _pool_pyramid(self, x: Tensor) -> Tensor:
        """Map [B, H, W, C] to the [B, 277, C] tokens of all pyramid levels."""
        levels = (
            functional.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), size) for size in PYRAMID_SIZES
        )
        return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return compute_attention(query, key, value)


class HierarchicalAttention(nn.Module):
    """DHA: each of 7x7 regions attends to its `top_k` most similar regions (equations 1 to 4)."""

    def __init__(self, channels: int, top_k: int) -> None:
        super().__init__()
        self.top_k = top_k
        self.head_count = channels // HEAD_CHANNELS
        self.query = nn.Linear(channels, channels)
        self.key = nn.Linear(channels, channels)
        self.value = nn.Linear(channels, channels)
        self.local = DepthwiseConv2d(channels, 5)
        self.out = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        value_map = self.value(x)
        query, key, value = (
            partition_regions(projection, self.head_count)
            for projection in (self.query(x), self.key(x), value_map)
        )
        # [regions, tokens]: 1 for a token of the map, 0 for padding
        ones = torch.ones(1, height, width, 1, device=x.device)
        token_mask = partition_regions(ones, 1)[0, 0, ..., 0]
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            routes = self._route_regions(query.sum(3), key.sum(3), token_mask.sum(1, keepdim=True))
        # With many routed regions, the gradient of the gathered copies costs more than a mask.
        if self.training and 4 * self.top_k >= len(token_mask):
            attended = _compute_masked_attention(query, key, value, routes, token_mask)
        else:
            is_padded = token_mask.numel() > height * width
            attended = _compute_gathered_attention(
                query, key, value, routes, token_mask if is_padded else None
            )
        attended_map = merge_regions(attended.reshape(query.shape), height, width)
        return self.out(attended_map + self.local(value_map))

    def _route_regions(self, query_sums: Tensor, key_sums: Tensor, token_counts: Tensor) -> Tensor:
        """Return the [B, regions, top_k] indices of the regions that each region attends to.

        The sums are [B, heads, regions, C] and `token_counts` is [regions, 1]. Needs autocast off.
        """
        mean_query = query_sums.float() / token_counts
        mean_key = key_sums.float() / token_counts
        similarity = torch.einsum("bhrc,bhsc->brs", mean_query, mean_key)
        return similarity.topk(min(self.top_k, len(token_counts))).indices


class DenseAttention(nn.Module):
    """The last stage's attention, in which every token attends to every other."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = channels // HEAD_CHANNELS
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.local = DepthwiseConv2d(channels, 5)
        self.out = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x).flatten(1, 2).unflatten(2, (3, self.head_count, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = compute_attention(query, key, value).transpose(1, 2)
        return self.out(attended.reshape(x.shape) + self.local(x))


def _compute_gathered_attention(
    query: Tensor, key: Tensor, value: Tensor, routes: Tensor, token_mask: Tensor | None
) -> Tensor:
    """Attend to copies of the routed regions. Inputs are [B, heads, regions, tokens, C]."""
    batch_size, head_count, region_count, _, channels = query.shape
    head_indices = torch.arange(batch_size * head_count, device=query.device)
    region_offsets = region_count * head_indices.view(batch_size, head_count, 1, 1)
    region_indices = routes[:, None] + region_offsets

    def gather_regions(regions: Tensor) -> Tensor:
        gathered = functional.embedding(region_indices, regions.flatten(0, 2).flatten(1))
        return gathered.view(batch_size * head_count, region_count, -1, channels)

    key = gather_regions(key)
    value = gather_regions(value)
    mask = None
    if token_mask is not None:
        mask = (token_mask > 0)[routes].flatten(2).repeat_interleave(head_count, 0)[:, :, None]
    return compute_attention(query.flatten(0, 1), key, value, mask)


def _compute_masked_attention(
    query: Tensor, key: Tensor, value: Tensor, routes: Tensor, token_mask: Tensor
) -> Tensor:
    """Compute the same as `_compute_gathered_attention`, as dense attention with a mask."""
    batch_size, _, region_count, token_count, _ = query.shape
    is_routed = token_mask.new_zeros(batch_size, region_count, region_count).scatter_(2, routes, 1)
    mask = (is_routed[..., None] * token_mask > 0).flatten(2).repeat_interleave(token_count, 1)
    return compute_attention(
        query.flatten(2, 3), key.flatten(2, 3), value.flatten(2, 3), mask[:, None]
    )
