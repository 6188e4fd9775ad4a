"""PNG, JPEG, TIFF and the other formats that Pillow reads."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from ..common.errors import FileError
from .image_file import ImageFile, make_size_error, validate_size

DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")


@contextmanager
def open_raster(path: str) -> Iterator[Image.Image]:
    """Open a file lazily. Decoding errors in the block become `FileError`."""
    try:
        with Image.open(path) as image:
            validate_size(path, *image.size)
            yield image
    except Image.DecompressionBombError as error:
        raise make_size_error(path) from error
    except FileError:
        raise
    except Image.UnidentifiedImageError as error:
        raise FileError(path, "not a readable image", "unknown format") from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        raise FileError(path, "not a readable image", str(error)) from error


def is_reoriented(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)


def iterate_pages(path: str, image: Image.Image) -> Iterator[Image.Image]:
    """Yield the upright pages of a TIFF stack, or the one upright image of any other file."""
    page_count = 1
    if image.format == "TIFF":
        # Pages of another size are thumbnails or pyramid levels.
        sizes = [page.size for page in ImageSequence.Iterator(image)]
        page_count = len(sizes) if len(set(sizes)) == 1 else 1
        validate_size(path, *sizes[0], page_count)
    for index in range(page_count):
        image.seek(index)
        ImageOps.exif_transpose(image, in_place=True)
        yield image


def read_raster(path: str, min_side: int | None = None) -> ImageFile:
    """Read a file. With `min_side`, a JPEG is decoded at the smallest scale that covers it."""
    with open_raster(path) as image:
        width, height = image.size
        raw_modes = str([tile.args for tile in getattr(image, "tile", [])[:1]])
        if image.mode not in DEEP_MODES and (";16B" in raw_modes or ";16L" in raw_modes):
            return _read_deep_color(path)
        if min_side:
            image.draft(None, (min_side, min_side))
        is_drafted = image.size != (width, height)
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        was_reoriented = is_reoriented(image)
        frames = [_convert_page(page) for page in iterate_pages(path, image)]
    if not is_drafted:
        height, width = frames[0].shape[:2]
    elif is_turned:
        width, height = height, width
    return ImageFile(frames, (width, height), frames[0].dtype != np.uint8, was_reoriented)


def read_jpeg_size(path: str) -> tuple[int, int] | None:
    """Return the size of an upright JPEG from its header, and `None` for any other file."""
    with open_raster(path) as image:
        return image.size if image.format == "JPEG" and not is_reoriented(image) else None


def _convert_page(page: Image.Image) -> np.ndarray:
    if page.mode in (*DEEP_MODES, "L", "RGB"):
        return np.asarray(page)
    # Pillow warns when a palette with transparency is converted straight to RGB.
    return np.asarray((page.convert("RGBA") if page.mode == "P" else page).convert("RGB"))


def _read_deep_color(path: str) -> ImageFile:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data nearly black."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if pixels is None:
        raise FileError(path, "not a readable image", "16-bit colour that OpenCV cannot decode")
    return ImageFile([pixels[..., ::-1]], (pixels.shape[1], pixels.shape[0]), is_deep=True)
