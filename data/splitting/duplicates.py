"""Near duplicates within one data set, in about linear time.

Each image's border crops are looked up in a k-d tree of coarse, contrast-normalised thumbnails.
A candidate must then agree at a finer scale, and after alignment in texture, as different
lesions often share shape and colour.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ..cache_directory import CacheDirectory
from ..common.hashing import hash_value
from ..common.parallel import map_with_progress
from ..schema import Sample
from .groups import find_components
from .thumbnails import (
    MIN_TEXTURE_CORRELATION,
    SIDE,
    TRIMS,
    correlate_textures,
    extract_texture,
    read_thumbnails,
    select_representatives,
)

_VERSION = 1
_SPANS = [(start, 1 - end) for start, end in product(TRIMS, repeat=2)]
_COARSE_SIDE, _FINE_SIDE = 6, 12
_DIMENSIONS = 10
_CANDIDATE_COUNT = 3
_MIN_FINE_CORRELATION = 0.6
_MIN_TEXTURED_SHARE = 0.08
_BLOCK_SIZE = 128
_THRESHOLDS = (MIN_TEXTURE_CORRELATION, 0.7, 0.9, 0.98)
_MAX_GROUP_SHARE = 0.25
_MIN_OVERSIZED_GROUP = 20


class DuplicateLinks(NamedTuple):
    pairs: list[tuple[int, int]]
    is_restricted: bool
    """Less similar pairs were dropped, as they would chain much of the data into one group."""


def find_near_duplicates(samples: Sequence[Sample], directory: CacheDirectory) -> DuplicateLinks:
    """Return pairs of indices that show one picture, rescaled, recompressed or cropped."""
    entry_name = f"{hash_value([_VERSION, [s.image_digest for s in samples]])}.duplicates.json"
    matches = directory.read_entry(entry_name)
    if matches is None:
        indices = select_representatives(samples)
        thumbnails = read_thumbnails([samples[index] for index in indices], is_color=False)
        with threadpool_limits(1):  # the blocks already run in parallel
            matches = [(indices[i], indices[j], s) for i, j, s in _match_thumbnails(thumbnails)]
        directory.write_entry(entry_name, matches)
    if not matches:
        return DuplicateLinks([], is_restricted=False)
    # A shared overlay, or registration to an atlas, makes different patients' images similar.
    largest_group = np.bincount(find_components(samples)).max()
    max_size = max(_MAX_GROUP_SHARE * len(samples), _MIN_OVERSIZED_GROUP, 4 * largest_group)
    for threshold in _THRESHOLDS:
        pairs = [(i, j) for i, j, score in matches if score > threshold]
        if np.bincount(find_components(samples, pairs)).max() <= max_size:
            return DuplicateLinks(pairs, is_restricted=threshold > MIN_TEXTURE_CORRELATION)
    return DuplicateLinks([], is_restricted=True)


def _match_thumbnails(thumbnails: np.ndarray) -> list[tuple[int, int, float]]:
    from scipy.spatial import KDTree

    if len(thumbnails) < 2:
        return []
    coarse_pools, fine_pools = _make_pools(_COARSE_SIDE), _make_pools(_FINE_SIDE)
    starts = range(0, len(thumbnails), _BLOCK_SIZE)
    blocks = [thumbnails[start : start + _BLOCK_SIZE] for start in starts]
    coarse = np.concatenate([_describe_coarsely(b, coarse_pools[:1])[:, 0] for b in blocks])
    fine = np.concatenate([_describe_finely(b, fine_pools[0], fine_pools[0]) for b in blocks])
    centered = coarse - coarse.mean(0)
    basis = np.linalg.eigh(centered.T @ centered)[1][:, -_DIMENSIONS:]
    tree = KDTree(coarse @ basis)

    def match_block(start: int) -> list[tuple[int, int, float]]:
        block = thumbnails[start : start + _BLOCK_SIZE]
        views = _describe_coarsely(block, coarse_pools)
        # A loose search keeps the cost per query constant. Neighbouring crops retry its misses,
        # and the whole frame, which has one query, gets a closer search.
        neighbors = np.asarray(tree.query(views @ basis, k=2, eps=8)[1])
        neighbors[:, 0] = tree.query(views[:, 0] @ basis, k=2, eps=1)[1]
        rows, others, windows = _select_candidates(start, views, neighbors, coarse)
        y_spans, x_spans = np.divmod(windows, len(_SPANS))
        crops = _describe_finely(block[rows], fine_pools[y_spans], fine_pools[x_spans])
        is_similar = np.einsum("nd,nd->n", crops, fine[others]) > _MIN_FINE_CORRELATION
        matches = []
        for k in np.flatnonzero(is_similar):
            (top, bottom), (left, right) = _SPANS[y_spans[k]], _SPANS[x_spans[k]]
            whole, part = block[rows[k]], thumbnails[others[k]]
            score = correlate_textures(whole, part, (left, top, right, bottom))
            if score > MIN_TEXTURE_CORRELATION and _has_texture(part):
                matches.append((start + int(rows[k]), int(others[k]), round(score, 3)))
        return matches

    results = map_with_progress(match_block, starts, "Finding duplicates, in blocks", 1)
    return [match for matches in results for match in matches]


def _select_candidates(
    start: int, views: np.ndarray, neighbors: np.ndarray, coarse: np.ndarray
) -> np.ndarray:
    """Return the rows, other images and windows of each row's most similar distinct images."""
    similarities = np.einsum("nwd,nwkd->nwk", views, coarse[neighbors]).reshape(len(views), -1)
    neighbors = neighbors.reshape(len(views), -1)
    rows = np.arange(len(views))
    similarities[neighbors == start + rows[:, None]] = -np.inf
    candidates = []
    for _ in range(_CANDIDATE_COUNT):
        best = similarities.argmax(1)
        others, is_valid = neighbors[rows, best], similarities[rows, best] > 0
        candidates.append(np.stack([rows, others, best // 2])[:, is_valid])
        similarities[neighbors == others[:, None]] = -np.inf
    return np.concatenate(candidates, axis=1)


def _make_pools(side: int) -> np.ndarray:
    """Return [spans, side, SIDE] matrices that average each span of an axis into `side` cells."""
    edges = np.array([np.linspace(start, end, side + 1) for start, end in _SPANS]) * SIDE
    pixels = np.arange(SIDE)
    overlaps = np.minimum(edges[:, 1:, None], pixels + 1) - np.maximum(edges[:, :-1, None], pixels)
    overlaps = overlaps.clip(0).astype(np.float32)
    return overlaps / overlaps.sum(2, keepdims=True)


def _describe_coarsely(images: np.ndarray, pools: np.ndarray) -> np.ndarray:
    """Return [N, windows, features] of zero mean and unit length, for all pairs of `pools`."""
    span_count, side, _ = pools.shape
    matrix = pools.reshape(-1, SIDE)
    grids = (matrix @ images.astype(np.float32) @ matrix.T).reshape(-1, *(span_count, side) * 2)
    features = grids.transpose(0, 1, 3, 2, 4).reshape(len(images), span_count**2, -1)
    return _normalize_rows(features - features.mean(2, keepdims=True))


def _describe_finely(images: np.ndarray, y_pools: np.ndarray, x_pools: np.ndarray) -> np.ndarray:
    """Return [N, features] of unit length: one window of each image, high-pass filtered."""
    grids = y_pools @ images.astype(np.float32) @ x_pools.swapaxes(-1, -2)
    blur = sum(np.eye(_FINE_SIDE, k=offset, dtype=np.float32) for offset in (-1, 0, 1))
    blur = blur / np.sum(blur, axis=1, keepdims=True)
    return _normalize_rows((grids - blur @ grids @ blur.T).reshape(len(images), _FINE_SIDE**2))


def _normalize_rows(features: np.ndarray) -> np.ndarray:
    return features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-6)


def _has_texture(thumbnail: np.ndarray) -> bool:
    """Flat shapes on a flat background align with each other without being copies."""
    texture = extract_texture(thumbnail.astype(np.float32))
    return bool(np.count_nonzero(texture) >= _MIN_TEXTURED_SHARE * texture.size)
