import itertools
import math

import pytest
import torch

from stagesweep.models.dermvit.attention import HierarchicalAttention

CHANNELS = 64
HEAD_CHANNELS = 32


def list_regions(height, width):
    region_height = math.ceil(height / 7)
    region_width = math.ceil(width / 7)
    return [
        (slice(top, top + region_height), slice(left, left + region_width))
        for top in range(0, height, region_height)
        for left in range(0, width, region_width)
    ]


def select_top_regions(query, key, regions, top_k):
    """Return the regions of the map `key` that are most similar to the region `query`."""
    similarities = [(query.mean((0, 1)) @ key[region].mean((0, 1))).item() for region in regions]
    ranking = sorted(range(len(regions)), key=lambda index: -similarities[index])
    return [regions[index] for index in ranking[:top_k]]


def compute_reference_attention(layer, x, is_dense):
    """Equations 1 to 4, region by region and head by head."""
    query, key, value = layer.query(x), layer.key(x), layer.value(x)
    regions = list_regions(*x.shape[1:3])
    attended = torch.zeros_like(x)
    for index, region in itertools.product(range(len(x)), regions):
        region_query = query[index][region]
        if is_dense:
            routes = [(slice(None), slice(None))]
        else:
            routes = select_top_regions(region_query, key[index], regions, layer.top_k)
        routed_keys = torch.cat([key[index][route].flatten(0, 1) for route in routes])
        routed_values = torch.cat([value[index][route].flatten(0, 1) for route in routes])
        for start in range(0, CHANNELS, HEAD_CHANNELS):
            head = slice(start, start + HEAD_CHANNELS)
            scores = region_query[..., head] @ routed_keys[:, head].T / math.sqrt(HEAD_CHANNELS)
            attended[index][region][..., head] = scores.softmax(-1) @ routed_values[:, head]
    local = torch.conv2d(
        value.permute(0, 3, 1, 2), layer.local.weight, layer.local.bias, padding=2, groups=CHANNELS
    )
    return layer.out(attended + local.permute(0, 2, 3, 1))


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("shape", [(14, 14), (16, 10), (3, 3)])
@pytest.mark.parametrize("top_k", [1, 4, 16, 49])
@torch.no_grad()
def test_hierarchical_attention_matches_the_reference(top_k, shape, is_training):
    torch.manual_seed(0)
    layer = HierarchicalAttention(CHANNELS, top_k).train(is_training)
    x = torch.randn(2, *shape, CHANNELS)
    expected = compute_reference_attention(layer, x, is_dense=top_k == 49)
    torch.testing.assert_close(layer(x), expected)


@torch.no_grad()
def test_hierarchical_attention_in_bf16_matches_fp32_on_a_padded_map():
    torch.manual_seed(0)
    layer = HierarchicalAttention(CHANNELS, 49)
    x = torch.randn(2, 16, 10, CHANNELS)
    with torch.autocast("cpu", torch.bfloat16):
        actual = layer(x)
    torch.testing.assert_close(actual.float(), layer(x), atol=0.01, rtol=0)
