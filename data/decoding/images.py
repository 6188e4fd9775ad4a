"""Reading of any supported image file, and resizing to the cached size."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from ..names import DICOM_SUFFIXES, IMAGE_SUFFIXES, NIFTI_SUFFIXES
from ..schema import IntensityRange
from .image_file import ImageFile
from .intensity import convert_to_uint8
from .raster import read_raster

# The SST augmentation scales the short side by up to this factor before it crops.
CROP_MARGIN = 1.25
_MAX_ASPECT_RATIO = 4
_VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, *DICOM_SUFFIXES, ".tif", ".tiff")


def is_nifti(path: str) -> bool:
    return path.lower().endswith(NIFTI_SUFFIXES)


def is_dicom(path: str) -> bool:
    """Decide by the suffix, or by the magic number if the file has no image suffix."""
    if path.lower().endswith(IMAGE_SUFFIXES):
        return path.lower().endswith(DICOM_SUFFIXES)
    try:
        with Path(path).open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def select_chunk_size(paths: Iterable[str]) -> int:
    """Return how many files one thread should take at a time. A volume is enough work."""
    return 1 if any(path.lower().endswith(_VOLUME_SUFFIXES) for path in paths) else 32


def read_image_file(
    path: str, min_side: int | None = None, intensity_range: IntensityRange | None = None
) -> ImageFile:
    """Read all frames of a file. Raises `FileError` with the cause if that is impossible."""
    if is_nifti(path):
        from .nifti import read_nifti

        return read_nifti(path)
    if is_dicom(path):
        from .dicom import read_dicom

        return read_dicom(path, intensity_range)
    return read_raster(path, min_side)


def get_cached_side(image_size: int) -> int:
    return round(image_size * CROP_MARGIN)


def get_cached_size(size: tuple[int, int], image_size: int) -> tuple[int, int]:
    """Return the width and height at which an image of `size` is cached."""
    side = get_cached_side(image_size)
    scale = side / min(size)
    width, height = (min(round(length * scale), _MAX_ASPECT_RATIO * side) for length in size)
    return width, height


def render_frame(
    path: str, frame: np.ndarray, size: tuple[int, int], intensity_range: IntensityRange | None
) -> np.ndarray:
    """Return [H, W, 4] uint8 of `size`: RGB, and a zero channel for the mask."""
    pixels = resize_image(convert_to_uint8(path, frame, intensity_range), *size)
    rendered = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA if pixels.ndim == 3 else cv2.COLOR_GRAY2RGBA)
    rendered[..., 3] = 0
    return rendered


def resize_image(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    is_downscale = width * height < pixels.shape[0] * pixels.shape[1]
    interpolation = cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=interpolation)
