"""The result of reading an image file, whatever its format."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..common.errors import FileError

MAX_PIXELS = 150_000_000
MAX_VOXELS = 1_000_000_000
NO_PIXELS_CAUSE = "a DICOM file without pixel data"


class ImageFile(NamedTuple):
    frames: Sequence[np.ndarray]
    """Upright [H, W] or [H, W, 3] arrays. Any dtype but uint8 needs an intensity range."""
    size: tuple[int, int]
    """The full width and height, which a JPEG's frame may be a fraction of."""
    is_deep: bool = False
    is_reoriented: bool = False
    """An EXIF tag rotated or mirrored the stored pixels."""
    patient_id: str = ""
    display_window: tuple[float, float] | None = None
    """The window that a CT file proposes. It is not applied."""


def validate_size(path: str, width: int, height: int, frame_count: int = 1) -> None:
    """Refuse a file from its header, before its pixels are allocated."""
    if width * height > MAX_PIXELS:
        raise make_size_error(path)
    if width * height * frame_count > MAX_VOXELS:
        raise FileError(path, f"larger than the limit of {MAX_VOXELS:,} voxels")


def make_size_error(path: str) -> FileError:
    return FileError(path, f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
