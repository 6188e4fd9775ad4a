"""Classification of a file as a photograph or a mask by its pixels alone."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

_MAX_SAMPLED_ROWS = 32
_MAX_SAMPLED_FRAMES = 16
_MIN_PIXELS = 64


class Appearance(StrEnum):
    PHOTO = "photo"
    BLANK = "blank"
    """One value: an empty mask or an empty slice."""
    BINARY = "binary"
    REGIONS = "regions"
    """Flat regions of several values, or with soft edges."""


def classify_appearance(frames: Sequence[np.ndarray]) -> Appearance:
    """Classify a file from a sample of the rows that are not constant."""
    varying_frames = [frame for frame in frames if not is_blank(frame)]
    if not varying_frames:
        return Appearance.BLANK
    step = len(varying_frames) // _MAX_SAMPLED_FRAMES + 1
    rows = np.concatenate([_sample_rows(frame) for frame in varying_frames[::step]])
    if rows.size < _MIN_PIXELS:
        return Appearance.PHOTO
    values = rows
    if rows.ndim == 3:
        values = rows.astype(np.int64) @ (1 << 32, 1 << 16, 1)
        rows = rows.max(axis=2)
    left, right = values[:, :-1], values[:, 1:]
    is_edge = left != right
    if is_edge.size and is_edge.mean() > 0.6:
        return Appearance.PHOTO
    unique_values, counts = np.unique(values, return_counts=True)
    if len(unique_values) <= 8 and is_edge.sum() <= 0.4 * is_edge.size:
        return Appearance.BINARY if len(unique_values) <= 2 else Appearance.REGIONS
    background = unique_values[counts.argmax()]
    is_foreground_pair = (left != background) & (right != background)
    inner_edge_count = (is_edge & is_foreground_pair).sum()
    # Instances border mostly on the background, whereas texture changes within the foreground.
    if inner_edge_count < min(0.3 * is_foreground_pair.sum(), 0.7 * is_edge.sum()):
        return Appearance.REGIONS
    if rows.dtype == np.uint8 and _has_soft_regions(rows):
        return Appearance.REGIONS
    return Appearance.PHOTO


def is_blank(frame: np.ndarray) -> bool:
    """Whether all pixels are equal. The middle row settles most frames."""
    first_pixel = frame[0, 0]
    return bool((frame[len(frame) // 2] == first_pixel).all() and (frame == first_pixel).all())


def _sample_rows(frame: np.ndarray) -> np.ndarray:
    step = len(frame) // _MAX_SAMPLED_ROWS + 1
    rows = frame[::step]
    is_varying = (rows != rows[:, :1]).reshape(len(rows), -1).any(axis=1)
    if is_varying.sum() < len(rows) / 4:
        varying_rows = frame[(frame != frame[:, :1]).reshape(len(frame), -1).any(axis=1)]
        if len(varying_rows):
            rows = np.concatenate([rows, varying_rows[:: len(varying_rows) // len(rows) + 1]])
    return rows


def _has_soft_regions(levels: np.ndarray) -> bool:
    """Whether nearly all pixels lie in up to four narrow, well separated histogram peaks."""
    histogram = np.bincount(levels.ravel(), minlength=256)
    remaining = histogram.copy()
    exact_count, close_counts = 0, []
    for _ in range(4):
        peak = int(remaining.argmax())
        if not remaining[peak]:
            break
        exact_count += remaining[max(peak - 2, 0) : peak + 3].sum()
        close_counts.append(remaining[max(peak - 12, 0) : peak + 13].sum())
        remaining[max(peak - 47, 0) : peak + 48] = 0
    background = int(histogram.argmax())
    foreground_count = levels.size - histogram[max(background - 47, 0) : background + 48].sum()
    has_foreground_peak = len(close_counts) > 1 and close_counts[1] >= 0.4 * foreground_count
    is_concentrated = sum(close_counts) >= 0.9 * levels.size and exact_count >= 0.6 * levels.size
    return bool(has_foreground_peak and is_concentrated)
