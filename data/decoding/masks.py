"""Reading of mask files into discrete values, before any meaning is assigned to them.

A value is a grey level or label, or a colour packed by `encode_color`. Compression noise and
anti-aliased edges are snapped to the values of the regions around them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..common.errors import FileError
from .images import is_dicom, is_nifti
from .raster import DEEP_MODES, is_reoriented, iterate_pages, open_raster

COLOR_FLAG = 1 << 30
COLOR_TOLERANCE = 24
_MAX_NOISE_LEVEL = 16
_MIN_CONTRAST = 64
_MAX_SOFT_REGIONS = 16


class MaskFrame(NamedTuple):
    values: np.ndarray
    """[H, W] integers."""
    unique_values: Sequence[int]
    is_approximate: bool = False
    """The values are estimates, which may differ a little between files."""
    palette: Mapping[int, int] | None = None
    """The palette index of each value."""
    is_reinterpreted: bool = False
    """The values do not follow from the pixels' brightness, so they are part of stage keys."""


def encode_color(red: int, green: int, blue: int) -> int:
    """Pack a colour into one value. A grey is its level."""
    return red if red == green == blue else COLOR_FLAG | red << 16 | green << 8 | blue


def decode_color(value: int) -> tuple[int, int, int]:
    if value < COLOR_FLAG:
        return value, value, value
    return value >> 16 & 255, value >> 8 & 255, value & 255


def read_mask_file(path: str, image_path: str) -> tuple[list[MaskFrame], bool]:
    """Return the mask's frames, and whether an EXIF tag reoriented them.

    Raises `FileError` if the file is unreadable or does not hold discrete regions.
    """
    if is_nifti(path):
        from .nifti import read_nifti

        frames = read_nifti(path, image_path if is_nifti(image_path) else None).frames
        return [_read_labels(path, frame) for frame in frames], False
    if is_dicom(path):
        from .dicom import read_stored_values

        return [_read_labels(path, frame) for frame in read_stored_values(path)], False
    with open_raster(path) as image:
        is_lossy = image.format in ("JPEG", "MPO")
        was_reoriented = is_reoriented(image)
        frames = [_read_page(path, page, is_lossy) for page in iterate_pages(path, image)]
    return frames, was_reoriented


def _read_page(path: str, page: Image.Image, is_lossy: bool) -> MaskFrame:
    if page.mode in DEEP_MODES:
        return _read_labels(path, np.asarray(page))
    if page.mode == "P":
        return _read_palette(path, page)
    if page.mode in ("RGBA", "LA"):
        return _read_alpha(path, np.asarray(page.convert("RGBA")))
    if page.mode not in ("L", "RGB"):
        page = page.convert("L" if page.mode == "1" else "RGB")
    return _quantize_pixels(path, np.asarray(page), is_lossy)


def _read_labels(path: str, pixels: np.ndarray) -> MaskFrame:
    """Read a deep or volumetric mask, whose values are labels unless they are fractions."""
    if pixels.ndim == 3:
        return _quantize_pixels(path, pixels.astype(np.uint8), is_lossy=False)
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels)
        if np.abs(pixels - pixels.round()).max() > 0.01:
            scale = 255 if pixels.max() <= 1.5 else 1
            return _quantize_pixels(path, (pixels * scale).clip(0, 255).astype(np.uint8), False)
        pixels = pixels.round()
    values = np.ascontiguousarray(pixels, np.uint8 if pixels.dtype == np.uint8 else np.int32)
    return MaskFrame(values, _list_values(values))


def _read_palette(path: str, page: Image.Image) -> MaskFrame:
    """Identify regions by colour, as optimisers reorder palettes, and record their indices."""
    indices = np.asarray(page)
    used_indices = _list_values(indices)
    colors = np.zeros((256, 3), np.uint8)
    entries = np.reshape(page.getpalette() or [], (-1, 3))
    colors[: len(entries)] = entries
    palette = {encode_color(*colors[index].tolist()): index for index in used_indices}
    if len(palette) < len(used_indices):
        return MaskFrame(indices, used_indices, is_reinterpreted=True)
    if len(palette) > 2 and max(palette) < COLOR_FLAG:
        frame = _quantize_pixels(path, colors[:, 0][indices], is_lossy=False)
        return frame if frame.is_approximate else frame._replace(palette=palette)
    lookup = np.zeros(256, np.uint8 if max(palette) < COLOR_FLAG else np.int32)
    lookup[used_indices] = list(palette)
    return MaskFrame(cv2.LUT(indices, lookup), sorted(palette), palette=palette)


def _read_alpha(path: str, pixels: np.ndarray) -> MaskFrame:
    colors, alpha = np.ascontiguousarray(pixels[..., :3]), np.ascontiguousarray(pixels[..., 3])
    is_one_color = bool((colors == colors[0, 0]).all())
    low, high = int(alpha.min()), int(alpha.max())
    if is_one_color and high == 0:
        return MaskFrame(alpha, [0])
    if high - low < _MIN_CONTRAST and not (is_one_color and high > low):
        frame = _quantize_pixels(path, colors, is_lossy=False)
        return frame._replace(is_reinterpreted=is_one_color and not colors.any())
    is_opaque = alpha > (low + high) / 2
    if is_one_color:
        return MaskFrame(is_opaque * np.uint8(255), [0, 255])
    if not colors[is_opaque].any():
        return MaskFrame(is_opaque * np.uint8(255), [0, 255], is_reinterpreted=True)
    frame = _quantize_pixels(path, colors * is_opaque[..., None], is_lossy=False)
    return frame._replace(is_reinterpreted=bool(colors[~is_opaque].any()))


def _quantize_pixels(path: str, pixels: np.ndarray, is_lossy: bool) -> MaskFrame:
    """Convert [H, W] or [H, W, 3] uint8 pixels."""
    levels = values = pixels
    if pixels.ndim == 3:
        red, green, blue = cv2.split(pixels)
        levels = values = cv2.max(cv2.max(red, green), blue)
        chroma = levels - cv2.min(cv2.min(red, green), blue)
        if chroma.max() <= (2 * COLOR_TOLERANCE if is_lossy else 0):
            pixels = levels
        else:
            packed = pixels @ np.array([1 << 16, 1 << 8, 1], np.int32)
            values = np.where(chroma > 0, packed | COLOR_FLAG, levels)
    unique_values = _list_values(values)
    if is_lossy and levels.max() <= _MAX_NOISE_LEVEL:
        return MaskFrame(np.zeros_like(levels), [0], is_reinterpreted=bool(levels.any()))
    if len(unique_values) <= 2 or (not is_lossy and _has_exact_values(values, unique_values)):
        return MaskFrame(values, unique_values, is_approximate=is_lossy)
    return _snap_to_regions(path, pixels, levels)


def _list_values(values: np.ndarray) -> list[int]:
    if values.dtype != np.uint8:
        return np.unique(values).tolist()
    if not cv2.hasNonZero(cv2.inRange(values, np.array(1), np.array(254))):
        return sorted({int(values.min()), int(values.max())})  # a histogram takes five times longer
    return np.flatnonzero(cv2.calcHist([values], [0], None, [256], [0, 256])).tolist()


def _has_exact_values(values: np.ndarray, unique_values: Sequence[int]) -> bool:
    """Labels fill areas, whereas the values of soft edges and of noise occur only in lines."""
    *_, second_highest, highest = unique_values
    if highest < _MIN_CONTRAST:
        return True
    corner = values[:-1, :-1]
    is_flat = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    flat_count = len(np.unique(corner[is_flat]))
    if len(unique_values) <= 8:
        is_noise = highest < COLOR_FLAG and highest - second_highest <= _MAX_NOISE_LEVEL
        return flat_count >= len(unique_values) - (0 if is_noise else 1)
    return flat_count >= 0.8 * len(unique_values)


def _snap_to_regions(path: str, pixels: np.ndarray, levels: np.ndarray) -> MaskFrame:
    colors = sorted(_find_region_colors(path, pixels), key=max)
    codes = [encode_color(*color) for color in colors]
    if len(colors) == 2 and max(colors[0]) <= COLOR_TOLERANCE:
        indices = (levels > (int(levels.min()) + int(levels.max())) / 2).astype(np.uint8)
    else:
        indices = np.argmin([_measure_distance(pixels, color) for color in colors], axis=0)
        if len(colors) > 2:
            # The blend of two regions can resemble a third, along a line between them.
            indices = np.asarray(cv2.medianBlur(indices.astype(np.uint8), 5), np.uint8)
    values = np.array(codes, np.uint8 if max(codes) < COLOR_FLAG else np.int32)[indices]
    used_codes = [codes[index] for index in _list_values(indices.astype(np.uint8))]
    return MaskFrame(values, sorted(set(used_codes)), is_approximate=True)


def _find_region_colors(path: str, pixels: np.ndarray) -> list[tuple[int, int, int]]:
    """Return the colour of each region that is wider than a soft edge."""
    width = max(5, min(pixels.shape[:2]) // 50)
    kernel = np.ones((width, width), np.uint8)
    is_unexplained = np.ones(pixels.shape[:2], np.uint8)
    colors: list[tuple[int, int, int]] = []
    while (interior := cv2.erode(is_unexplained, kernel).view(bool)).any():
        samples = pixels[interior]
        color = _find_common_color(samples[:: len(samples) // 2000 + 1])
        distances = _measure_distance(pixels, color)
        is_region = cv2.erode((distances <= 1.5 * COLOR_TOLERANCE).view(np.uint8), kernel[:3, :3])
        is_repeated = any(np.abs(np.subtract(color, c)).max() <= COLOR_TOLERANCE for c in colors)
        if not is_region.any() or is_repeated or len(colors) == _MAX_SOFT_REGIONS:
            raise FileError(path, "not a mask, as it has continuous tones rather than regions")
        colors.append(color)
        is_unexplained &= distances > 0.2 * 255
    if len(colors) == 1:
        # A thin structure has no interior, so take the pixel that differs most.
        distances = _measure_distance(pixels, colors[0])
        if distances.max() >= _MIN_CONTRAST:
            peak = np.broadcast_to(pixels[np.unravel_index(distances.argmax(), distances.shape)], 3)
            red, green, blue = np.where(peak > peak.max() / 2, 255, 0).tolist()
            colors.append((red, green, blue))
    return colors


def _find_common_color(samples: np.ndarray) -> tuple[int, int, int]:
    """Return the median of the fullest histogram bin, snapped to 0, 255 and grey."""
    samples = np.broadcast_to(samples.reshape(len(samples), -1), (len(samples), 3))
    bins = (samples // 16).astype(np.intp) @ (256, 16, 1)
    color = np.median(samples[bins == np.bincount(bins).argmax()], axis=0)
    if np.ptp(color) <= _MAX_NOISE_LEVEL:
        color[:] = color.mean()
    color[color <= COLOR_TOLERANCE] = 0
    color[color >= 255 - COLOR_TOLERANCE] = 255
    red, green, blue = color.round().astype(int).tolist()
    return red, green, blue


def _measure_distance(pixels: np.ndarray, color: tuple[int, int, int]) -> np.ndarray:
    """Return [H, W]: the largest difference from `color` in any channel."""
    if pixels.ndim == 2:
        return cv2.absdiff(pixels, np.full_like(pixels, color[0]))
    red, green, blue = cv2.split(cv2.absdiff(pixels, np.full_like(pixels, color)))
    return cv2.max(cv2.max(red, green), blue)
