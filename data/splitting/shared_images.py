"""Pictures that two data sets share after one was rescaled, recompressed or cropped.

Candidates are nearest neighbours in coarse colour, over a grid of border crops. The published
data sets' splits depend on the result, so it must not change.
"""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from ..cache_directory import CacheDirectory
from ..common.hashing import hash_value
from ..common.parallel import map_with_progress
from ..schema import Sample
from .thumbnails import (
    MIN_TEXTURE_CORRELATION,
    SIDE,
    TRIMS,
    Window,
    correlate_textures,
    read_thumbnails,
    select_representatives,
)

_VERSION = 2
_GRID_SIDE = 5
_WINDOWS = [(x, y, 1 - right, 1 - bottom) for x, y, right, bottom in product(TRIMS, repeat=4)]
_DIMENSIONS = 16
_CANDIDATE_COUNT = 2


def find_shared_images(
    first: Sequence[Sample], second: Sequence[Sample], directory: CacheDirectory
) -> list[tuple[int, int]]:
    """Return pairs of indices into `first` and `second` that show the same picture."""
    if not first or not second:
        return []
    digests = [[sample.image_digest for sample in samples] for samples in (first, second)]
    entry_name = f"{hash_value([_VERSION, digests])}.shared.json"
    pairs = directory.read_entry(entry_name)
    if pairs is None:
        first_indices, second_indices = map(select_representatives, (first, second))
        a = read_thumbnails([first[index] for index in first_indices], is_color=True)
        b = read_thumbnails([second[index] for index in second_indices], is_color=True)
        matches = _find_crops(a, b) | {(i, j) for j, i in _find_crops(b, a)}
        pairs = sorted((first_indices[i], second_indices[j]) for i, j in matches)
        directory.write_entry(entry_name, pairs)
    return [(i, j) for i, j in pairs]


def _find_crops(wholes: np.ndarray, parts: np.ndarray) -> set[tuple[int, int]]:
    """Return pairs in which the image of `parts` shows all or the middle of that of `wholes`."""
    from scipy.spatial import KDTree

    if not len(wholes) or not len(parts):
        return set()
    colors = np.concatenate([_pool_colors(part, _WINDOWS[:1]) for part in parts])
    center = colors.mean(0)
    basis = np.linalg.eigh((colors - center).T @ (colors - center))[1][:, -_DIMENSIONS:]
    tree = KDTree((colors - center) @ basis)

    def find_matches(index: int) -> list[tuple[int, int]]:
        views = _pool_colors(wholes[index], _WINDOWS)
        neighbors = np.atleast_1d(tree.query((views - center) @ basis, eps=2)[1])
        best_windows: dict[int, int] = {}
        for window in np.argsort(np.linalg.norm(views - colors[neighbors], axis=1)):
            best_windows.setdefault(int(neighbors[window]), int(window))
        matches = []
        for part, window in list(best_windows.items())[:_CANDIDATE_COUNT]:
            a, b = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (wholes[index], parts[part]))
            if correlate_textures(a, b, _WINDOWS[window]) > MIN_TEXTURE_CORRELATION:
                matches.append((index, part))
        return matches

    results = map_with_progress(find_matches, range(len(wholes)), "Matching data sets", 32)
    return {pair for pairs in results for pair in pairs}


def _pool_colors(image: np.ndarray, windows: Sequence[Window]) -> np.ndarray:
    """Return [windows, features]: the mean colour of each cell of a grid over each window."""
    left, top, right, bottom = np.array(windows).T * SIDE
    xs, ys = (
        np.linspace(*ends, _GRID_SIDE + 1, axis=1).round().astype(int)
        for ends in ((left, right), (top, bottom))
    )
    corners = cv2.integral(image)[ys[:, :, None], xs[:, None, :]]
    areas = np.diff(ys)[:, :, None, None] * np.diff(xs)[:, None, :, None]
    return (np.diff(np.diff(corners, axis=1), axis=2) / areas).reshape(len(windows), -1)
