"""Triton kernels for `window_attention.py`. Importing this module imports Triton.

A window is one tile of 8x8 tokens, whose surplus rows and columns are masked. A program handles one
head of one window in several images, which share its addresses, position bias and shift mask.
Sizes are run-time arguments, so that all blocks of a model share one compilation.
"""

# Triton compiles these functions by its own typing rules.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportOperatorIssue=false

import triton
import triton.language as tl

from .triton_tiles import LOG2_E, load_tile, multiply_tiles, store_tile

_SIZE_ARGUMENTS = ["batch_size", "height", "width", "shift_y", "shift_x", "is_rolled"]


@triton.jit
def _locate_window(
    height: tl.tensor,
    width: tl.tensor,
    shift_y: tl.tensor,
    shift_x: tl.tensor,
    is_rolled: tl.tensor,
    WINDOW_HEIGHT: tl.constexpr,
    WINDOW_WIDTH: tl.constexpr,
) -> tuple:
    """Return each token's position in the map, its validity and its region of the shift mask."""
    token = tl.arange(0, 64)
    is_valid = (token // 8 < WINDOW_HEIGHT) & (token % 8 < WINDOW_WIDTH)
    windows_per_row = width // WINDOW_WIDTH
    y = tl.program_id(1) // windows_per_row * WINDOW_HEIGHT + token // 8
    x = tl.program_id(1) % windows_per_row * WINDOW_WIDTH + token % 8
    region = tl.where(y >= height - shift_y, 2, 0) + tl.where(x >= width - shift_x, 1, 0)
    y = (y + shift_y * (1 - is_rolled)) % height
    x = (x + shift_x * (1 - is_rolled)) % width
    return y * width + x, is_valid, region


@triton.jit
def _load_bias(
    table: tl.tensor,
    is_valid: tl.tensor,
    region: tl.tensor,
    WINDOW_HEIGHT: tl.constexpr,
    WINDOW_WIDTH: tl.constexpr,
) -> tl.tensor:
    """Return the [query, key] sum of the position bias and the masks, times log2(e)."""
    # A head's entries are strided in `table`, so they are read once and gathered on chip.
    entry = tl.arange(0, 256)
    entries = tl.load(
        table + entry * tl.num_programs(0) + tl.program_id(0),
        mask=entry < (2 * WINDOW_HEIGHT - 1) * (2 * WINDOW_WIDTH - 1),
        other=0.0,
    ).to(tl.float32)
    pair = tl.arange(0, 64 * 64)
    offset_y = pair // 512 - pair // 8 % 8 + WINDOW_HEIGHT - 1
    offset_x = pair // 64 % 8 - pair % 8 + WINDOW_WIDTH - 1
    index = (offset_y * (2 * WINDOW_WIDTH - 1) + offset_x) & 255  # in bounds for masked tokens too
    bias = tl.reshape(tl.gather(entries, index, 0), (64, 64))
    bias = tl.where(region[:, None] == region[None, :], bias, bias - 100.0)  # timm's mask value
    return tl.where(is_valid[None, :], bias * LOG2_E, float("-inf"))


@triton.jit
def _compute_weights(
    query: tl.tensor, key: tl.tensor, bias: tl.tensor, HEAD_SIZE: tl.constexpr
) -> tuple:
    """Return the softmax's numerators, and the [query, 1] reciprocals of its denominators."""
    scores = multiply_tiles(query, tl.trans(key)) * (HEAD_SIZE**-0.5 * LOG2_E) + bias
    weights = tl.exp2(scores - tl.max(scores, 1)[:, None])
    return weights, (1 / tl.sum(weights, 1))[:, None]


@triton.jit(do_not_specialize=_SIZE_ARGUMENTS)
def attend_windows(
    qkv: tl.tensor,
    table: tl.tensor,
    output: tl.tensor,
    batch_size: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    shift_y: tl.tensor,
    shift_x: tl.tensor,
    is_rolled: tl.tensor,
    WINDOW_HEIGHT: tl.constexpr,
    WINDOW_WIDTH: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
) -> None:
    """The forward pass, on a grid of (heads, windows, image groups)."""
    position, is_valid, region = _locate_window(
        height, width, shift_y, shift_x, is_rolled, WINDOW_HEIGHT, WINDOW_WIDTH
    )
    bias = _load_bias(table, is_valid, region, WINDOW_HEIGHT, WINDOW_WIDTH)
    channel_count = tl.num_programs(0) * HEAD_SIZE
    channel = tl.program_id(0) * HEAD_SIZE + tl.arange(0, HEAD_SIZE)
    output_offsets = position[:, None] * channel_count + channel[None, :]
    qkv_offsets = position[:, None] * (3 * channel_count) + channel[None, :]
    image_stride = (height * width * channel_count).to(tl.int64)
    for image in range(tl.program_id(2), batch_size, tl.num_programs(2)):
        source = qkv + 3 * image_stride * image
        query = load_tile(source, qkv_offsets, is_valid)
        key = load_tile(source + channel_count, qkv_offsets, is_valid)
        value = load_tile(source + 2 * channel_count, qkv_offsets, is_valid)
        weights, normalizer = _compute_weights(query, key, bias, HEAD_SIZE)
        attended = multiply_tiles(weights.to(value.dtype), value) * normalizer
        store_tile(output + image_stride * image, output_offsets, is_valid, attended)


@triton.jit(do_not_specialize=_SIZE_ARGUMENTS)
def differentiate_windows(
    qkv: tl.tensor,
    table: tl.tensor,
    output_gradient: tl.tensor,
    qkv_gradient: tl.tensor,
    bias_gradients: tl.tensor,
    batch_size: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    shift_y: tl.tensor,
    shift_x: tl.tensor,
    is_rolled: tl.tensor,
    WINDOW_HEIGHT: tl.constexpr,
    WINDOW_WIDTH: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
) -> None:
    """The backward pass, which recomputes the softmax.

    Each program writes its own tile of `bias_gradients`, [heads, windows, image groups, 64, 64].
    Unlike atomic additions, this is deterministic.
    """
    position, is_valid, region = _locate_window(
        height, width, shift_y, shift_x, is_rolled, WINDOW_HEIGHT, WINDOW_WIDTH
    )
    bias = _load_bias(table, is_valid, region, WINDOW_HEIGHT, WINDOW_WIDTH)
    channel_count = tl.num_programs(0) * HEAD_SIZE
    channel = tl.program_id(0) * HEAD_SIZE + tl.arange(0, HEAD_SIZE)
    output_offsets = position[:, None] * channel_count + channel[None, :]
    qkv_offsets = position[:, None] * (3 * channel_count) + channel[None, :]
    image_stride = (height * width * channel_count).to(tl.int64)
    bias_gradient = tl.zeros((64, 64), tl.float32)
    for image in range(tl.program_id(2), batch_size, tl.num_programs(2)):
        source = qkv + 3 * image_stride * image
        target = qkv_gradient + 3 * image_stride * image
        query = load_tile(source, qkv_offsets, is_valid)
        key = load_tile(source + channel_count, qkv_offsets, is_valid)
        value = load_tile(source + 2 * channel_count, qkv_offsets, is_valid)
        upstream = load_tile(output_gradient + image_stride * image, output_offsets, is_valid)
        weights, normalizer = _compute_weights(query, key, bias, HEAD_SIZE)
        weights *= normalizer
        value_gradient = multiply_tiles(tl.trans(weights.to(value.dtype)), upstream)
        store_tile(target + 2 * channel_count, qkv_offsets, is_valid, value_gradient)
        weight_gradient = multiply_tiles(upstream, tl.trans(value))
        score_gradient = weights * (weight_gradient - tl.sum(weights * weight_gradient, 1)[:, None])
        bias_gradient += score_gradient
        rounded_gradient = score_gradient.to(query.dtype)
        query_gradient = multiply_tiles(rounded_gradient, key) * HEAD_SIZE**-0.5
        store_tile(target, qkv_offsets, is_valid, query_gradient)
        key_gradient = multiply_tiles(tl.trans(rounded_gradient), query) * HEAD_SIZE**-0.5
        store_tile(target + channel_count, qkv_offsets, is_valid, key_gradient)
    window = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tile = window.to(tl.int64) * tl.num_programs(2) + tl.program_id(2)
    token = tl.arange(0, 64)
    pair = token[:, None] * 64 + token[None, :]
    store_tile(bias_gradients + tile * 4096, pair, is_valid, bias_gradient)


@triton.jit(do_not_specialize=["tile_count"])
def reduce_bias_gradients(
    bias_gradients: tl.tensor,
    table_gradient: tl.tensor,
    tile_count: tl.tensor,
    WINDOW_HEIGHT: tl.constexpr,
    WINDOW_WIDTH: tl.constexpr,
) -> None:
    """Sum each head's `tile_count` tiles into the table, on a grid of (heads, vertical offsets)."""
    head = tl.program_id(0)
    pair = tl.arange(0, 512)
    query_y = pair // 64
    query_x = pair // 8 % 8
    key_y = query_y - (tl.program_id(1) - (WINDOW_HEIGHT - 1))
    key_x = pair % 8
    is_valid = (query_y < WINDOW_HEIGHT) & (query_x < WINDOW_WIDTH)
    is_valid = is_valid & (key_y >= 0) & (key_y < WINDOW_HEIGHT)
    offsets = pair // 8 * 64 + key_y * 8 + key_x
    partial_sums = tl.zeros((32, 512), tl.float32)
    for start in range(0, tile_count, 32):
        tile = start + tl.arange(0, 32)
        sources = bias_gradients + (head * tile_count + tile).to(tl.int64) * 4096
        mask = (tile < tile_count)[:, None] & is_valid[None, :]
        partial_sums += tl.load(sources[:, None] + offsets[None, :], mask=mask, other=0.0)
    # The gradient of a masked key is 0, so its offset does not matter.
    column = tl.arange(0, 16)
    is_match = column[:, None] == (query_x - key_x + WINDOW_WIDTH - 1)[None, :]
    sums = tl.sum(tl.where(is_match, tl.sum(partial_sums, 0)[None, :], 0.0), 1)
    entry = tl.program_id(1) * (2 * WINDOW_WIDTH - 1) + column
    tl.store(
        table_gradient + entry * tl.num_programs(0) + head,
        sums.to(table_gradient.dtype.element_ty),
        mask=column < 2 * WINDOW_WIDTH - 1,
    )
