"""Triton kernels for `routed_attention.py`. Importing this module imports Triton.

The map is split into cells, and each cell into tiles of `tile_size` tokens. A program handles one
head of one tile of one image, and loops over the tiles of the cells that it is linked to. A large
region is a cell of its own. With small regions the whole map is one cell, and a mask applies the
routes. Bit s of `route_bits[image, r]` is set if region r attends to region s.

`LAYOUT` is a `RoutedLayout`, and the grid is (heads * tiles, images).
"""

# Triton compiles these functions by its own typing rules.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false

import triton
import triton.language as tl

from .triton_tiles import LOG2_E, load_tile, multiply_tiles, store_tile


@triton.jit
def _locate_tile(tile: tl.tensor, LAYOUT: tl.constexpr) -> tuple:
    """Return each token's position in the map, validity and region, and the tile's offsets."""
    cell = tile // LAYOUT.tiles_per_cell
    token = tile % LAYOUT.tiles_per_cell * LAYOUT.tile_size + tl.arange(0, LAYOUT.tile_size)
    y = cell // LAYOUT.cells_per_row * LAYOUT.cell_height + token // LAYOUT.cell_width
    x = cell % LAYOUT.cells_per_row * LAYOUT.cell_width + token % LAYOUT.cell_width
    is_valid = token < LAYOUT.cell_height * LAYOUT.cell_width
    is_valid = is_valid & (y < LAYOUT.height) & (x < LAYOUT.width)
    region = y // LAYOUT.region_height * LAYOUT.regions_per_row + x // LAYOUT.region_width
    position = y * LAYOUT.width + x
    channel = tl.arange(0, LAYOUT.head_size)
    offsets = position[:, None] * (LAYOUT.head_count * LAYOUT.head_size) + channel[None, :]
    return position, is_valid, region, offsets


@triton.jit
def _locate_program(LAYOUT: tl.constexpr) -> tuple:
    """Return the program's tile, and its offsets in the maps, the statistics and the routes."""
    head = tl.program_id(0) % LAYOUT.head_count
    image = tl.program_id(1).to(tl.int64)
    token_count = LAYOUT.height * LAYOUT.width
    return (
        tl.program_id(0) // LAYOUT.head_count,
        (image * token_count * LAYOUT.head_count + head) * LAYOUT.head_size,
        (image * LAYOUT.head_count + head) * token_count,
        image * LAYOUT.region_count,
    )


@triton.jit
def _select_tile(step: tl.tensor, cell_bits: tl.tensor, LAYOUT: tl.constexpr) -> tuple:
    """Return the tile of loop iteration `step`, and the bits of the cells that then remain."""
    tile = step
    if not LAYOUT.is_masked:
        lowest_bit = cell_bits & -cell_bits
        # The exponent of a power of 2 is the index of its bit.
        cell = (lowest_bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
        index = step % LAYOUT.tiles_per_cell
        tile = cell * LAYOUT.tiles_per_cell + index
        cell_bits = tl.where(index == LAYOUT.tiles_per_cell - 1, cell_bits ^ lowest_bit, cell_bits)
    return tile, cell_bits


@triton.jit
def _compute_scores(rows: tl.tensor, columns: tl.tensor, LAYOUT: tl.constexpr) -> tl.tensor:
    return multiply_tiles(rows, tl.trans(columns)) * (LAYOUT.head_size**-0.5 * LOG2_E)


@triton.jit
def _mask_scores(
    scores: tl.tensor,
    query_bits: tl.tensor,
    key_region: tl.tensor,
    is_valid_key: tl.tensor,
    LAYOUT: tl.constexpr,
) -> tl.tensor:
    """The three vectors are broadcast against `scores`, which has either orientation."""
    is_visible = is_valid_key
    if LAYOUT.is_masked:
        is_visible = is_valid_key & ((query_bits >> (key_region & 63)) & 1 != 0)
    return tl.where(is_visible, scores, float("-inf"))


@triton.jit
def attend_routes(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    route_bits: tl.tensor,
    output: tl.tensor,
    log_sums: tl.tensor,
    LAYOUT: tl.constexpr,
) -> None:
    """The forward pass. `log_sums`, [B, heads, H * W], gets log2 of the softmax's denominators."""
    tile, map_start, statistics_start, routes_start = _locate_program(LAYOUT)
    position, is_valid, region, offsets = _locate_tile(tile, LAYOUT)
    query = load_tile(queries + map_start, offsets, is_valid)
    query_bits = tl.load(route_bits + routes_start + region, mask=is_valid, other=-1)
    cell_bits = tl.load(route_bits + routes_start + tile // LAYOUT.tiles_per_cell)
    # Finite, because a tile may have no key that is visible to a query.
    maximum = tl.full((LAYOUT.tile_size,), -1e30, tl.float32)
    total = tl.full((LAYOUT.tile_size,), 0, tl.float32)
    attended = tl.full((LAYOUT.tile_size, LAYOUT.head_size), 0, tl.float32)
    for step in range(LAYOUT.key_tile_count):
        key_tile, cell_bits = _select_tile(step, cell_bits, LAYOUT)
        _, is_valid_key, key_region, key_offsets = _locate_tile(key_tile, LAYOUT)
        key = load_tile(keys + map_start, key_offsets, is_valid_key)
        value = load_tile(values + map_start, key_offsets, is_valid_key)
        scores = _compute_scores(query, key, LAYOUT)
        scores = _mask_scores(
            scores, query_bits[:, None], key_region[None, :], is_valid_key[None, :], LAYOUT
        )
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights = tl.exp2(scores - new_maximum[:, None])
        correction = tl.exp2(maximum - new_maximum)
        total = total * correction + tl.sum(weights, 1)
        attended = attended * correction[:, None] + multiply_tiles(weights.to(value.dtype), value)
        maximum = new_maximum
    store_tile(output + map_start, offsets, is_valid, attended * (1 / total)[:, None])
    tl.store(log_sums + statistics_start + position, maximum + tl.log2(total), mask=is_valid)


@triton.jit
def differentiate_queries(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    route_bits: tl.tensor,
    log_sums: tl.tensor,
    output_gradient: tl.tensor,
    deltas: tl.tensor,
    output: tl.tensor,
    query_gradients: tl.tensor,
    LAYOUT: tl.constexpr,
) -> None:
    """Write `query_gradients`, and `deltas`: each token's `output` dotted with its gradient."""
    tile, map_start, statistics_start, routes_start = _locate_program(LAYOUT)
    position, is_valid, region, offsets = _locate_tile(tile, LAYOUT)
    query = load_tile(queries + map_start, offsets, is_valid)
    upstream = load_tile(output_gradient + map_start, offsets, is_valid)
    attended = load_tile(output + map_start, offsets, is_valid)
    delta = tl.sum(upstream.to(tl.float32) * attended.to(tl.float32), 1)
    tl.store(deltas + statistics_start + position, delta, mask=is_valid)
    log_sum = tl.load(log_sums + statistics_start + position, mask=is_valid, other=0.0)
    query_bits = tl.load(route_bits + routes_start + region, mask=is_valid, other=-1)
    cell_bits = tl.load(route_bits + routes_start + tile // LAYOUT.tiles_per_cell)
    gradient = tl.full((LAYOUT.tile_size, LAYOUT.head_size), 0, tl.float32)
    for step in range(LAYOUT.key_tile_count):
        key_tile, cell_bits = _select_tile(step, cell_bits, LAYOUT)
        _, is_valid_key, key_region, key_offsets = _locate_tile(key_tile, LAYOUT)
        key = load_tile(keys + map_start, key_offsets, is_valid_key)
        value = load_tile(values + map_start, key_offsets, is_valid_key)
        scores = _compute_scores(query, key, LAYOUT)
        scores = _mask_scores(
            scores, query_bits[:, None], key_region[None, :], is_valid_key[None, :], LAYOUT
        )
        weights = tl.exp2(scores - log_sum[:, None])
        score_gradient = weights * (multiply_tiles(upstream, tl.trans(value)) - delta[:, None])
        gradient += multiply_tiles(score_gradient.to(key.dtype), key)
    store_tile(query_gradients + map_start, offsets, is_valid, gradient * LAYOUT.head_size**-0.5)


@triton.jit
def differentiate_keys(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    route_bits: tl.tensor,
    log_sums: tl.tensor,
    output_gradient: tl.tensor,
    deltas: tl.tensor,
    key_gradients: tl.tensor,
    value_gradients: tl.tensor,
    LAYOUT: tl.constexpr,
) -> None:
    """Write a tile's gradients. It follows the routes in reverse, and so needs no atomics."""
    tile, map_start, statistics_start, routes_start = _locate_program(LAYOUT)
    _, is_valid, region, offsets = _locate_tile(tile, LAYOUT)
    key = load_tile(keys + map_start, offsets, is_valid)
    value = load_tile(values + map_start, offsets, is_valid)
    cell_bits = tl.zeros((), tl.int64)
    step_count = LAYOUT.tiles_per_cell
    if not LAYOUT.is_masked:
        source = tl.arange(0, 64)
        bits = tl.load(route_bits + routes_start + source, source < LAYOUT.region_count, other=0)
        is_source = (bits >> (tile // LAYOUT.tiles_per_cell)) & 1
        cell_bits = tl.sum(is_source << source)
        step_count = tl.sum(is_source).to(tl.int32) * LAYOUT.tiles_per_cell
    key_gradient = tl.full((LAYOUT.tile_size, LAYOUT.head_size), 0, tl.float32)
    value_gradient = tl.full((LAYOUT.tile_size, LAYOUT.head_size), 0, tl.float32)
    for step in range(step_count):
        query_tile, cell_bits = _select_tile(step, cell_bits, LAYOUT)
        position, is_valid_query, query_region, query_offsets = _locate_tile(query_tile, LAYOUT)
        query = load_tile(queries + map_start, query_offsets, is_valid_query)
        upstream = load_tile(output_gradient + map_start, query_offsets, is_valid_query)
        log_sum = tl.load(log_sums + statistics_start + position, mask=is_valid_query, other=0.0)
        delta = tl.load(deltas + statistics_start + position, mask=is_valid_query, other=0.0)
        query_bits = tl.load(route_bits + routes_start + query_region, is_valid_query, other=0)
        scores = _compute_scores(key, query, LAYOUT)
        scores = _mask_scores(
            scores, query_bits[None, :], region[:, None], is_valid[:, None], LAYOUT
        )
        weights = tl.exp2(scores - log_sum[None, :])
        value_gradient += multiply_tiles(weights.to(value.dtype), upstream)
        score_gradient = weights * (multiply_tiles(value, tl.trans(upstream)) - delta[None, :])
        key_gradient += multiply_tiles(score_gradient.to(query.dtype), query)
    store_tile(key_gradients + map_start, offsets, is_valid, key_gradient * LAYOUT.head_size**-0.5)
    store_tile(value_gradients + map_start, offsets, is_valid, value_gradient)
