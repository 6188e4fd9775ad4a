"""A figure of a few samples with their masks, as they are scored and as they are trained on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw

from .cache import ImageCache
from .common.atomic_io import write_atomically
from .common.errors import InputError
from .decoding.sample_pixels import SamplePixels
from .schema import Sample, interleave_classes
from .transforms import TransformList, make_augmentation

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".pdf": "PDF", ".webp": "WEBP"}
_FORMATS |= {".tif": "TIFF", ".tiff": "TIFF", ".bmp": "BMP", ".gif": "GIF"}
_COLUMN_COUNT, _VIEW_COUNT = 10, 5
_MIN_SIDE, _CAPTION_HEIGHT, _GAP = 128, 28, 2
_LEGEND_ROW_HEIGHT = 16
_OUTLINE_COLORS = ((0, 220, 255), (255, 220, 0), (255, 80, 200), (120, 255, 90), (255, 130, 40))


def get_sheet_format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"The contact sheet {path} must end in one of {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


def draw_contact_sheet(cache: ImageCache, augment: str | TransformList, path: Path) -> None:
    """Draw a column for each sample: unaugmented and then augmented, with each mask class."""
    samples = _select_samples(cache)
    size = max(cache.image_size, _MIN_SIDE)
    if not isinstance(augment, str):
        from .transforms.albumentations import validate_transforms

        shapes = replace(cache, samples=samples, image_size=size).shapes.tolist()
        validate_transforms(augment, size, map(tuple, shapes))
    transform = make_augmentation(augment, size)
    pitch = size + _GAP
    legend = _draw_legend(cache.mask_coding.class_names, len(samples) * pitch)
    legend_top = _CAPTION_HEIGHT + _VIEW_COUNT * pitch
    sheet = Image.new("RGB", (legend.width, legend_top + legend.height), "white")
    sheet.paste(legend, (0, legend_top))
    for column, sample in enumerate(samples):
        pixels = cache.decode_sample(sample, size)
        views = [pixels.resize(size, size)]
        views += [transform(pixels, _VIEW_COUNT * column + row) for row in range(1, _VIEW_COUNT)]
        tiles = [_draw_outlines(view, len(cache.mask_coding.classes)) for view in views]
        for row, tile in enumerate(tiles):
            sheet.paste(Image.fromarray(tile), (column * pitch, _CAPTION_HEIGHT + row * pitch))
        caption = Image.new("RGB", (size, _CAPTION_HEIGHT), "white")
        label = sample.label or ", ".join(sample.findings or ())
        text = f"{label}\n{sample.image.rpartition('/')[2][-(size // 6) :]}"
        ImageDraw.Draw(caption).text((2, 1), text, "black", spacing=2)
        sheet.paste(caption, (column * pitch, 0))
    with write_atomically(path, durable=False) as temporary_path:
        sheet.save(temporary_path, get_sheet_format(path))


def _select_samples(cache: ImageCache) -> list[Sample]:
    """Show as many files as possible, and of a volume a slice that has a mask or is central."""
    slices: dict[str, list[Sample]] = {}
    for sample in cache.samples:
        slices.setdefault(sample.path, []).append(sample)
    representatives = []
    for samples in slices.values():
        samples = [sample for sample in samples if sample.mask_classes] or samples
        representatives.append(samples[len(samples) // 2])
    selected = interleave_classes(representatives)[:_COLUMN_COUNT]
    if len(selected) < _COLUMN_COUNT:
        selected += [s for s in interleave_classes(cache.samples) if s not in selected]
    return selected[:_COLUMN_COUNT]


def _get_color(class_index: int) -> tuple[int, ...]:
    if class_index < len(_OUTLINE_COLORS):
        return _OUTLINE_COLORS[class_index]
    # Steps of the golden angle keep successive hues apart.
    return ImageColor.getrgb(f"hsv({class_index * 137.5 % 360},70%,100%)")


def _draw_outlines(view: SamplePixels, class_count: int) -> np.ndarray:
    tile = view.rgba[..., :3].copy()
    for index, mask in enumerate(view.get_masks(class_count)):
        contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        cv2.drawContours(tile, contours, -1, _get_color(index), 1)
    return tile


def _draw_legend(class_names: Sequence[str], width: int) -> Image.Image:
    """Return each class's colour and name, or an image of no height for a single class."""
    if len(class_names) == 1:
        return Image.new("RGB", (width, 0))
    column_count = width // _MIN_SIDE
    row_count = math.ceil(len(class_names) / column_count)
    legend = Image.new("RGB", (width, row_count * _LEGEND_ROW_HEIGHT), "white")
    draw = ImageDraw.Draw(legend)
    for index, name in enumerate(class_names):
        x, y = index % column_count * _MIN_SIDE, index // column_count * _LEGEND_ROW_HEIGHT
        draw.rectangle((x + 2, y + 2, x + 12, y + 12), _get_color(index))
        draw.text((x + 16, y + 1), name[:18], "black")
    return legend
