"""Mapping of deep (16-bit, signed or float) pixels to 0 to 255."""

from collections.abc import Sequence

import numpy as np

from ..common.errors import FileError
from ..schema import IntensityRange

_MAX_SAMPLED_VALUES = 1_000_000
_PIXEL_PERCENTILES = (0.1, 99.9)
_FILE_PERCENTILE = 2
_NOMINAL_MAXIMA = (1, 255, 4095, 65535)


def apply_range(pixels: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 255, as uint8. NaN becomes 0."""
    scaled = (pixels.astype(np.float32) - low) * (255 / (high - low or 1))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def measure_range(frames: Sequence[np.ndarray]) -> tuple[float, float] | None:
    """Return a file's range without its extreme pixels, or `None` if no value is finite."""
    # An odd step does not alias with image widths that are powers of two.
    step = (len(frames) * frames[0].size // _MAX_SAMPLED_VALUES) | 1
    values = np.concatenate([frame.ravel()[::step] for frame in frames]).astype(np.float32)
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    low, high = np.percentile(values, _PIXEL_PERCENTILES, method="nearest")
    return float(low), float(high)


def fit_range(file_ranges: Sequence[tuple[float, float]]) -> IntensityRange:
    """Return the range that covers the files' ranges, but for the most extreme files."""
    lows, highs = np.array(file_ranges).T
    low = np.percentile(lows, _FILE_PERCENTILE, method="nearest")
    high = np.percentile(highs, 100 - _FILE_PERCENTILE, method="nearest")
    return IntensityRange(float(low), float(high))


def convert_to_uint8(
    path: str, pixels: np.ndarray, intensity_range: IntensityRange | None
) -> np.ndarray:
    """Apply the data set's range to deep pixels.

    A model that was trained on 8-bit images has none, so a deep image that it is asked to
    predict is scaled by its nominal bit depth. Raises `FileError` if it has negative values.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if intensity_range:
        return apply_range(pixels, intensity_range.low, intensity_range.high)
    if np.nanmin(pixels) < 0:
        raise FileError(
            path, "has negative values, and the model was trained without an intensity range"
        )
    maximum = np.nanmax(pixels)
    return apply_range(pixels, 0, next((m for m in _NOMINAL_MAXIMA if maximum <= m), 65535))
