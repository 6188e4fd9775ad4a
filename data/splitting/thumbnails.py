"""Thumbnails for duplicate detection, and the test that two of them show one picture."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..common.errors import FileError
from ..common.parallel import map_files
from ..decoding.images import read_image_file, resize_image, select_chunk_size
from ..decoding.intensity import apply_range, measure_range
from ..schema import Sample

SIDE = 64
MIN_TEXTURE_CORRELATION = 0.5
TRIMS = (0.0, 0.07, 0.14)
"""The shares of a side by which a copy's borders are assumed to be cropped, before alignment."""

type Window = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the sides."""


def select_representatives(samples: Sequence[Sample]) -> list[int]:
    """Return the indices of the readable, non-blank images, and of each volume's middle slice."""
    indices_by_path: dict[str, list[int]] = {}
    for index, sample in enumerate(samples):
        if sample.image_digest and not sample.is_blank:
            indices_by_path.setdefault(sample.path, []).append(index)
    return [indices[len(indices) // 2] for indices in indices_by_path.values()]


def read_thumbnails(samples: Sequence[Sample], is_color: bool) -> np.ndarray:
    """Return [N, SIDE, SIDE] uint8, with a last axis of 3 if `is_color`."""

    def read_thumbnail(sample: Sample) -> np.ndarray:
        frame = read_image_file(sample.path, 2 * SIDE).frames[sample.frame or 0]
        if frame.dtype != np.uint8:
            frame = apply_range(frame, *(measure_range([frame]) or (0, 1)))
        pixels = resize_image(frame, SIDE, SIDE)
        if is_color:
            return np.atleast_3d(pixels)
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels

    shape = (SIDE, SIDE, 3) if is_color else (SIDE, SIDE)
    thumbnails = np.zeros((len(samples), *shape), np.uint8)
    chunk_size = select_chunk_size(sample.path for sample in samples)
    for row, result in enumerate(
        map_files(read_thumbnail, samples, "Making thumbnails", chunk_size)
    ):
        if not isinstance(result, FileError):  # it is reported when it is decoded
            thumbnails[row] = result
    return thumbnails


def extract_texture(gray: np.ndarray) -> np.ndarray:
    """Clipped, so that a lesion's outline or a black frame counts no more than faint texture."""
    return (gray - cv2.medianBlur(gray, 5)).clip(-2, 2).ravel()


def correlate_textures(whole: np.ndarray, part: np.ndarray, window: Window) -> float:
    """Align the grey `part` with `whole`, starting at `window`, and correlate their textures."""
    whole, part = whole.astype(np.float32), part.astype(np.float32)
    left, top, right, bottom = window
    warp = np.array([[right - left, 0, left * SIDE], [0, bottom - top, top * SIDE]], np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
    try:
        warp = cv2.findTransformECC(part, whole, warp, cv2.MOTION_AFFINE, criteria)[1]
    except cv2.error:  # the alignment diverged, so the images are unrelated
        return 0.0
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(
        whole, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    textures = [extract_texture(gray) for gray in (aligned, part)]
    return float(textures[0] @ textures[1] / (np.prod(np.linalg.norm(textures, axis=1)) + 1e-6))
